"""Fast, differentiable vine copulas on JAX."""

from jaxcop import interop, pairs
from jaxcop.fitting.joint import refine
from jaxcop.fitting.ranks import pseudo_obs, soft_pseudo_obs
from jaxcop.fitting.scores import aic, bic
from jaxcop.fitting.select import fit_pair, fit_vine
from jaxcop.fitting.sequential import refit
from jaxcop.fitting.uncertainty import standard_errors
from jaxcop.storage.files import load, save
from jaxcop.vine.model import Vine
from jaxcop.vine.structure import Structure

__version__ = "0.1.0"

__all__ = [
    "Structure",
    "Vine",
    "aic",
    "bic",
    "fit_pair",
    "fit_vine",
    "interop",
    "load",
    "pairs",
    "pseudo_obs",
    "refine",
    "refit",
    "save",
    "soft_pseudo_obs",
    "standard_errors",
]
