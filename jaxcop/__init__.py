"""Fast, differentiable vine copulas on JAX."""

import lazy_loader

__version__ = "0.3.0"

# `__init__.pyi` lists the public names. Each loads on first use, and so do the optional dependencies.
__getattr__, _, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = sorted(set(_names) - {"numpyro", "plot", "sklearn"})  # pyright: ignore[reportUnsupportedDunderAll]


def __dir__() -> list[str]:
    """Without the optional modules, which `help` would otherwise import."""
    return __all__
