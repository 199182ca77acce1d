"""A model's C, built for this machine: many calls, quickly, in a process apart."""

import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from optrail._target import arrays
from optrail._target.compilers import host_compiler
from optrail._target.core import Fault
from optrail._target.image import compile_sources
from optrail._target.interface import Interface, Port
from optrail._target.scratch import raise_if_out_of_room, scratch_folder


class HostProgram:
    """``files`` maps names to texts, ``<name>.h`` among them. It is built once."""

    def __init__(self, files: Mapping[str, str], interface: Interface) -> None:
        self._interface = interface
        driver = Path(__file__).with_name("host.c").read_text(encoding="utf-8")
        sources = {**files, "host/main.c": driver, "host/calls.h": _calls(interface)}
        self._executable = compile_sources(sources, host_compiler())

    def run(
        self,
        inputs: Sequence[Any],
        resets: Sequence[bool] | np.ndarray,
        progress: Callable[[int], object] = lambda done: None,
    ) -> list[np.ndarray]:
        """Make one call for each item of ``resets``, from the initial state.

        The state is reset before each call whose item is true. ``inputs`` and the
        result have an array for each port, with the calls along its first axis.
        """
        count, interface = len(resets), self._interface
        columns = [np.asarray(resets, np.uint8).reshape(count, 1)]
        for array, port in zip(inputs, interface.inputs, strict=True):
            data = arrays.packed(array, _stacked(port, count))
            columns.append(np.frombuffer(data, np.uint8).reshape(count, port.nbytes))
        ends = np.cumsum([0, *(port.nbytes for port in interface.outputs)])
        results = self._execute(np.hstack(columns), progress).reshape(count, ends[-1])
        return [
            arrays.unpacked(results[:, start:end].tobytes(), _stacked(port, count))
            for port, start, end in zip(interface.outputs, ends, ends[1:], strict=False)
        ]

    def _execute(
        self, calls: np.ndarray, progress: Callable[[int], object]
    ) -> np.ndarray:
        with scratch_folder() as folder:
            paths = [folder / name for name in ("host.exe", "calls", "results")]
            paths[0].write_bytes(self._executable)
            paths[0].chmod(0o700)
            paths[1].write_bytes(calls.tobytes())
            pipe = subprocess.PIPE
            with subprocess.Popen(paths, stdout=pipe, stderr=pipe, text=True) as child:
                assert child.stdout and child.stderr
                for line in child.stdout:
                    progress(int(line))
                cause = child.stderr.read().strip()
            if child.returncode:
                raise_if_out_of_room(cause)
                cause = cause or f"it crashed with status {child.returncode}"
                raise Fault(f"the C failed on this machine: {cause}")
            return np.fromfile(paths[2], np.uint8)


def _stacked(port: Port, count: int) -> Port:
    order = (0, *(axis + 1 for axis in port.dim_order)) if port.dim_order else ()
    return replace(port, shape=(count, *port.shape), dim_order=order)


def _calls(interface: Interface) -> str:
    """What ``host.c`` needs to know of this model."""
    name, ports = interface.name, (*interface.inputs, *interface.outputs)
    names = ", ".join(port.name for port in ports)
    lines = [
        f'#include "../{name}.h"',
        *(f"static {port.c_type} {port.name}[{port.numel or 1}];" for port in ports),
        f"static void *const ports[] = {{{names}}};",
        f"static const size_t sizes[] = {{{', '.join(str(p.nbytes) for p in ports)}}};",
        f"enum {{ INPUTS = {len(interface.inputs)}, PORTS = {len(ports)} }};",
        f"#define INIT {name}_init",
        f"#define RESET {name}_reset",
        f"#define RUN() {name}_run({names})",
    ]
    return "\n".join(lines) + "\n"
