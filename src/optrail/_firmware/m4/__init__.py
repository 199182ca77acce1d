"""Compiling C for a Cortex-M4, and running it on an emulated one."""
