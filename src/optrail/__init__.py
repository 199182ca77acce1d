"""See which operators an ExecuTorch model needs, and fit it to a Cortex-M4.

The names in ``__init__.pyi`` are public. Type checkers read that file, and so does
``lazy_loader``: each name loads on first use, so reading a ``.pte`` imports no torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
