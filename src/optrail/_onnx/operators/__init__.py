"""Each ONNX operator in terms of PyTorch's."""

import importlib
import pkgutil

from optrail._onnx.operators.registry import CONVERTERS as CONVERTERS

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
