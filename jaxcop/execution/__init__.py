"""How work runs: the executors, the choice between them, threads, memory, and every tile and chunk size."""

import sys
from contextlib import AbstractContextManager
from types import ModuleType

from jaxcop.execution.choice import Mode, execution
from jaxcop.execution.executor import Executor


class _CallablePackage(ModuleType):
    """`jaxcop.execution` names both this package and its one public function."""

    def __call__(self, mode: Mode | Executor) -> AbstractContextManager[None]:
        return execution(mode)


sys.modules[__name__].__class__ = _CallablePackage
