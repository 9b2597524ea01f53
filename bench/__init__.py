"""jaxcop beside pyvinecopulib. Run `python -m bench` from the repository root."""
