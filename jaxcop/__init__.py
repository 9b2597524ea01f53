"""Fast, differentiable vine copulas on JAX."""

from jaxcop import pairs
from jaxcop.vine.model import Vine
from jaxcop.vine.structure import Structure

__version__ = "0.1.0"
