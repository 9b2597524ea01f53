"""Fit margins: profile the columns, estimate each family, and choose."""
