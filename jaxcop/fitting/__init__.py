"""Fitting: bin, screen, polish and choose pair copulas; grow trees; refine jointly."""
