"""Limits on the input that several layers of the package apply."""

#: The most time steps, or iterations of a loop, that are unrolled by default.
MAX_STEPS = 5000
