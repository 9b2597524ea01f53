"""Fast, differentiable vine copulas on JAX."""

import importlib
from types import ModuleType

from jaxcop import copulas, diagnostics, interop, margins, pairs, scenarios, specify
from jaxcop.adaptation.adapt import adapt
from jaxcop.fitting.copulas import fit_copula
from jaxcop.fitting.joint import refine
from jaxcop.fitting.margins import fit_margin, rank_margins
from jaxcop.fitting.ranks import discrete_obs, pseudo_obs, soft_pseudo_obs
from jaxcop.fitting.scores import aic, bic
from jaxcop.fitting.select import fit_pair, fit_vine
from jaxcop.fitting.sequential import refit
from jaxcop.fitting.uncertainty import standard_errors
from jaxcop.joint.fit import fit
from jaxcop.joint.model import Joint
from jaxcop.storage.files import load, save
from jaxcop.vine.model import Vine
from jaxcop.vine.structure import Structure

__version__ = "0.2.0"

__all__ = [
    "Joint",
    "Structure",
    "Vine",
    "adapt",
    "aic",
    "bic",
    "copulas",
    "diagnostics",
    "discrete_obs",
    "fit",
    "fit_copula",
    "fit_margin",
    "fit_pair",
    "fit_vine",
    "interop",
    "load",
    "margins",
    "pairs",
    "pseudo_obs",
    "rank_margins",
    "refine",
    "refit",
    "save",
    "scenarios",
    "soft_pseudo_obs",
    "specify",
    "standard_errors",
]


def __getattr__(name: str) -> ModuleType:
    """Optional dependencies load only when they are used."""
    if name not in ("plot", "sklearn"):
        raise AttributeError(f"module 'jaxcop' has no attribute {name!r}")
    return importlib.import_module(f"jaxcop.{name}")
