"""Choosing a form and a runtime for a model and a part."""
