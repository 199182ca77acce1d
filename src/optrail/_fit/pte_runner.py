"""Running a .pte on this machine's ExecuTorch, with the ports' own arrays."""

import re
from typing import Any

import numpy as np
import torch

from optrail._base.compare import Results, as_array
from optrail._base.errors import InputError
from optrail._fit.data import Window
from optrail._fit.trials import Runs
from optrail._pte.program import Pte
from optrail._target import arrays
from optrail._target.interface import Interface, Port
from optrail._torch import runtime


def run_pte(pte: Pte, interface: Interface, runs: Runs) -> Results:
    """The outputs of every call. Each run starts from the initial state."""
    method = interface.method
    fixed = [method.body.values[index].content for index in method.body.inputs]

    def arguments(given: Window) -> list[Any]:
        filled = list(fixed)
        for port, array in zip(interface.inputs, given, strict=True):
            filled[port.position] = _tensor(array, port)
        return filled

    calls = [list(map(arguments, run)) for run in runs]
    run = runtime.run_each(pte.storage.data, method.name, calls)
    if run.failure:
        # The exception has only a code. The log names the operator.
        operator = re.search(r"in operator (\S+):", run.log)
        place = f" in {operator[1]}" if operator else ""
        raise InputError(f"it fails on this machine with {run.failure}{place}")
    return [
        [_array(results[port.position], port) for port in interface.outputs]
        for results in run.outputs
    ]


def _tensor(array: np.ndarray, port: Port) -> torch.Tensor:
    layout = port.dim_order or range(len(port.shape))
    dtype = getattr(torch, port.dtype)
    tensor = torch.empty_permuted(port.shape, tuple(layout), dtype=dtype)
    return tensor.copy_(torch.tensor(array).reshape(port.shape))


def _array(result: Any, port: Port) -> np.ndarray:
    """A dynamic output may be short of its bound; the glue pads it with zeros."""
    array = as_array(result).astype(arrays.numpy_type(port))
    if array.size < port.numel:
        array = np.pad(array.ravel(), (0, port.numel - array.size))
    return array.reshape(port.shape)
