"""Models of whole tables, in the data's own units."""
