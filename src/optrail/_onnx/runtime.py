"""ONNX Runtime on the user's file: the reference that an import is checked against."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import ModelProto, helper
from torch import Tensor, nn

from optrail._base.compare import as_array
from optrail._base.errors import InputError, summary
from optrail._onnx.protos import shown
from optrail._onnx.rewrites import in_float32, with_time_first

_ONLY_FATAL_MESSAGES = 4
#: For a file that ONNX Runtime refuses: a copy to try, and what to say if that runs.
_FALLBACKS = (
    (
        with_time_first,
        "ONNX Runtime has no recurrent node with `layout=1`, so the reference is the "
        "file with transposes around each such node.",
    ),
    (
        lambda model: in_float32(with_time_first(model)),
        "ONNX Runtime lacks kernels for the file's float type, so the reference is the "
        "file in float32.",
    ),
)


class Session:
    """Runs a model on arrays. Its floats go in and come out as float32."""

    def __init__(self, model: ModelProto, constants: Mapping[str, np.ndarray]) -> None:
        self._model, self._constants = model, constants
        #: How the model that runs differs from the file, if it does.
        self.warnings: tuple[str, ...] = ()

    def __deepcopy__(self, memo: object) -> "Session":
        return self

    def run(self, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        session, dtypes = self._started
        given = {**self._constants, **inputs}
        try:
            with np.errstate(over="ignore"):
                feeds = {name: np.asarray(x, dtypes[name]) for name, x in given.items()}
            outputs = session.run(None, feeds)
        except Exception as error:
            cause = " ".join(str(error).split())
            raise InputError(
                f"ONNX Runtime cannot run the file: {shown(cause)}"
            ) from None
        return [y.astype(np.float32) if y.dtype.kind == "f" else y for y in outputs]

    @functools.cached_property
    def _started(self) -> tuple[Any, dict[str, np.dtype]]:
        try:
            return _start(self._model)
        except Exception as error:
            cause = shown(summary(error))
        for rewrite, warning in _FALLBACKS:
            try:
                started = _start(rewrite(self._model))
            except Exception:
                continue
            self.warnings = (warning,)
            return started
        raise InputError(
            f"ONNX Runtime {onnxruntime.__version__} cannot load the file, so there is "
            f"nothing to check an import against: {cause}"
        )


def _start(model: ModelProto) -> tuple[Any, dict[str, np.dtype]]:
    """ONNX Runtime's session, and the dtype that it wants for each input."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ONLY_FATAL_MESSAGES
    options.intra_op_num_threads = 1
    # The reference is the graph as it is written, not one that was fused from it.
    options.graph_optimization_level = (
        onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    )
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    dtypes = {
        port.name: helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
        for port in model.graph.input
    }
    return session, dtypes


class OnnxRuntime(nn.Module):
    """A session that is called as the imported module is. It cannot be exported."""

    def __init__(self, session: Session, input_names: Sequence[str]) -> None:
        super().__init__()
        self.session, self.input_names = session, tuple(input_names)
        self.eval()

    def forward(self, *inputs: Tensor) -> Any:
        arrays = dict(zip(self.input_names, map(as_array, inputs), strict=True))
        outputs = tuple(map(torch.tensor, self.session.run(arrays)))
        return outputs[0] if len(outputs) == 1 else outputs
