"""The written C, running on an emulated Cortex-M4."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from optrail._base.errors import InputError
from optrail._base.quantities import ceiling
from optrail._display.values import counted
from optrail._target import arrays
from optrail._target.core import BUFFERS, Core, Fault
from optrail._target.image import Image
from optrail._target.interface import Interface, Port


class Emulator:
    """A model's C on an emulated Cortex-M4, after ``model_init``.

    :meth:`Fit.emulator` makes one. It keeps the model's state between calls, as a
    board does.
    """

    def __init__(self, image: Image, interface: Interface) -> None:
        self._interface = interface
        self._port_addresses, end = {}, BUFFERS
        for port in (*interface.inputs, *interface.outputs):
            self._port_addresses[port.name] = end
            end += ceiling(port.nbytes, 8) * 8
        self._core = Core(image, end - BUFFERS)
        self._must_succeed("init", ())

    def run(self, *inputs: Any) -> Any:
        """One ``model_run``, on a tensor or an array for each input.

        It returns a NumPy array, or a tuple of them if there are several outputs.
        """
        outputs = self._call(inputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def reset(self) -> None:
        """``model_reset``: back to the initial state."""
        self._core.call(f"{self._interface.name}_reset")

    def _call(self, inputs: Sequence[Any]) -> list[np.ndarray]:
        ports = self._interface.inputs
        if len(inputs) != len(ports):
            names = ", ".join(f"{port.name} {list(port.shape)}" for port in ports)
            count = counted(len(ports), "input")
            raise InputError(f"the model takes {count} ({names}), not {len(inputs)}")
        contents = list(map(arrays.packed, inputs, ports))
        # NaN, so that an output that is never written cannot pass for a result.
        contents += [b"\xff" * port.nbytes for port in self._interface.outputs]
        pointers = list(self._port_addresses.values())
        for pointer, data in zip(pointers, contents, strict=True):
            self._core.write(pointer, data)
        self._must_succeed("run", pointers)
        return [self._contents(port) for port in self._interface.outputs]

    def _contents(self, port: Port) -> np.ndarray:
        data = self._core.read(self._port_addresses[port.name], port.nbytes)
        return arrays.unpacked(data, port)

    def _must_succeed(self, function: str, arguments: Sequence[int]) -> None:
        name = f"{self._interface.name}_{function}"
        if status := self._core.call(name, arguments):
            raise Fault(f"{name} returned {status}")
