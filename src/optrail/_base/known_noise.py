"""The harmless warnings that torch and executorch are known to give."""

import logging
import warnings

# Each is harmless here, and most carry a path of the machine.
_WARNINGS = (
    r"The tensor attributes? .*_flat_weights",
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",
    r".*This API is experimental",
)
_LOGS = {
    "torchao": ("Failed to load", "Skipping import of cpp extensions"),
    "torchao.kernel.intmm": ("Detected no triton",),
    "executorch.exir.pass_manager": ("PassManager is deprecated",),
    "torch.utils._pytree": ("is an Enum subclass",),
    "torch.onnx._internal.exporter._registration": ("torchvision is not installed",),
}


class _KnownNoise(logging.Filter):
    def filter(self, record: logging.LogRecord) -> bool:
        return not any(text in record.getMessage() for text in _LOGS[record.name])


_FILTER = _KnownNoise()


def filter_known_warnings() -> None:
    for pattern in _WARNINGS:
        warnings.filterwarnings("ignore", pattern)
    for name in _LOGS:
        logging.getLogger(name).addFilter(_FILTER)
