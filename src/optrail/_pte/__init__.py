"""A .pte file as records, read without torch."""
