"""Optional dependencies."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def extra(name: str) -> Iterator[None]:
    """Around the imports of `jaxcop.<name>`, so that a missing package gives the line that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f'jaxcop.{name} needs {error.name}. Install it with: pip install "jaxcop[{name}]"'
        raise ModuleNotFoundError(message, name=error.name) from error
