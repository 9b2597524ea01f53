"""How large a problem must be before compiling pays.

XLA's time to compile a formula and NumPy's time for a row both grow with the formula's operations. So what
decides is the load: how many values go through each program. The loads here count in values of an
elementwise formula. They come from sizes alone, never from a clock or the number of cores, so a call always
runs the same way. `python -m bench.first --modes` shows how well they choose.
"""

# The load at which XLA, compiling included, finishes as soon as NumPy.
BREAK_EVEN = 2**23
# Finding the parameter with a given rank correlation, which may be a double integral.
CALIBRATION = 2**14
# On NumPy, the calls of one edge's or one column's fit cost as much as this many more rows.
_OVERHEAD_ROWS = 3000
# Inference calls a vine's machine many times for one question.
_CALLS_FOR_A_QUESTION = 8
# A row of an edge's fit and of a column's, in values; and what an interval costs in points.
_EDGE_ROW = 0.6
_COLUMN_ROW = 0.5
_INTERVAL = 3
# A fit that truncates itself is expected to go on for so many trees, or for as many as it has done.
_EXPECTED_TREES = 10
# If most edges are still dependent after so many trees, it is expected to go on for twice as long.
_TREES_TO_JUDGE = 4


def vine_job(tasks: int, rows: int, operations: int, is_question: bool) -> float:
    """Of a schedule with so many distinct `operations`, each of which is a program."""
    return tasks * rows / (operations + 1) * (_CALLS_FOR_A_QUESTION if is_question else 1)


def edge_fits(edges: int, rows: int, discrete: bool = False) -> float:
    return edges * (rows + _OVERHEAD_ROWS) * _EDGE_ROW * (_INTERVAL if discrete else 1)


def edges_ahead(dim: int, dependent: list[int], limit: int, may_stop: bool) -> int:
    """In the trees up to the `limit`, or as far as a fit that `may_stop` is likely to go.

    `dependent` counts the dependent edges of each tree that is done.
    """
    done = len(dependent)
    is_dense = done >= _TREES_TO_JUDGE and dependent[-1] > (dim - done) / 2
    expected = max(done, _EXPECTED_TREES) * (2 if is_dense else 1)
    last = min(limit, done + expected) if may_stop else limit
    return sum(dim - 1 - tree for tree in range(done, last))


def column_fits(values: int, columns: int) -> float:
    return (values + _OVERHEAD_ROWS * columns) * _COLUMN_ROW
