"""An ONNX file as a model, for a script."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from optrail._base import file_kinds
from optrail._base.errors import InputError

if TYPE_CHECKING:
    import torch

#: The sizes of ONNX inputs, and the values of those that are constants, by their names.
Shapes = Mapping[str, Sequence[int] | str]
Values = Mapping[str, Any]


def from_onnx(
    path: str | os.PathLike[str],
    *,
    shape: Shapes | None = None,
    set: Values | None = None,
) -> tuple[torch.nn.Module, tuple[torch.Tensor, ...]]:
    """Read an ONNX file as a PyTorch module, and make example inputs for it.

    ``shape`` fixes the open axes of inputs, as in ``{"input": (1, 576)}``. ``set``
    makes inputs constants, as in ``{"sr": 16000}``. The module takes the other inputs
    in the file's order, and returns its output, or a tuple if it has several. The
    example has seeded random floats, and zeros for integers.

    A file that is damaged, or has nodes that cannot be imported, raises
    :class:`InputError`.
    """
    path = Path(path).expanduser()
    if file_kinds.classify(path) != "onnx":
        raise InputError(f"{path} is not an ONNX model")
    require_onnx(path)
    from optrail._onnx.importing import from_file

    return from_file(path, shape, set)


def require_onnx(path: Path) -> None:
    absent = [
        name for name in ("onnx", "onnxruntime") if not importlib.util.find_spec(name)
    ]
    if absent:
        raise InputError(
            f"{path} is an ONNX model, and reading one needs {' and '.join(absent)}: "
            "pip install onnx onnxruntime"
        )
