"""What every layer stands on: pytree modules, parameter domains, input checks and batching."""
