"""Fast, differentiable vine copulas on JAX."""

from jaxcop import pairs
from jaxcop.fitting.ranks import pseudo_obs
from jaxcop.fitting.select import fit_pair, fit_vine
from jaxcop.vine.model import Vine
from jaxcop.vine.structure import Structure

__version__ = "0.1.0"
