"""Kernel lists as records."""
