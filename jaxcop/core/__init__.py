"""What every layer stands on: pytree modules, families, input checks, and arrays of either library."""
