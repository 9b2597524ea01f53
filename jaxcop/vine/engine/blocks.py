"""The width of a schedule's blocks on XLA, where an empty lane costs as much as a real one."""

import numpy as np

from jaxcop.execution.padding import bucket
from jaxcop.vine.engine.schedule import Schedule, schedule
from jaxcop.vine.engine.tasks import Job
from jaxcop.vine.layout import Layout

# Blocks are narrowed when fewer than one of so many lanes would be real.
_EMPTIEST = 8
# The numbers in a block, and the variables for each lane: on a CPU, and on an accelerator.
_CPU_BLOCK = 2048, 16
_ACCELERATOR_BLOCK = 2**21, 2


def most_steps(tasks: int, width: int) -> int:
    """The most steps that `padded_schedule` gives for so many tasks."""
    return tasks if width <= _EMPTIEST else _EMPTIEST * tasks // width


def padded_schedule(layout: Layout, job: Job, rows: int, on_cpu: bool) -> Schedule:
    """With enough lanes to fill a CPU's cache or an accelerator, but not so many that they stay empty."""
    numbers, share = _CPU_BLOCK if on_cpu else _ACCELERATOR_BLOCK
    width = 2 ** int(np.log2(max(1, min(numbers // rows, bucket(layout.structure.dim) // share))))
    plan = schedule(layout, job, width)
    # Few tasks may be ready at once, as along a path.
    while len(plan.operation) > most_steps(plan.lanes.sum(), plan.width):
        plan = schedule(layout, job, plan.width // _EMPTIEST)
    return plan
