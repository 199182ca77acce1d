"""The public functions. The commands call these."""
