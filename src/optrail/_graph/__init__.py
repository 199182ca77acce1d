"""The stages of a model as records."""
