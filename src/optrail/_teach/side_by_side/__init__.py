"""Every stage of a model in one view. Only `live` needs torch."""
