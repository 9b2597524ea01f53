"""Exchange models with other libraries."""

from jaxcop.interop.vinecopulib import from_vinecopulib, to_vinecopulib

__all__ = ["from_vinecopulib", "to_vinecopulib"]
