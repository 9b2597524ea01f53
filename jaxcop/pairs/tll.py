"""vinecopulib's nonparametric family."""

from jaxcop.pairs.grid import GridCopula


class TLL(GridCopula):
    """A grid that vinecopulib fitted. It is evaluated as there, and exported unchanged."""

    _reach = 3.25
