"""--state: inputs and outputs that the caller would only pass round."""

import difflib
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from optrail._base.ctext import comment
from optrail._base.errors import InputError
from optrail._compiler.frontend.original import Original, output_names
from optrail._display.values import code_list
from optrail._target.interface import Interface, Port
from optrail._torch.job import Job, tensors_in
from optrail._torch.ports import with_named_ports


def with_state_kept(job: Job, state: Any, max_steps: int) -> Job:
    """The job with each input of ``state`` kept inside, and renewed from its output.

    The ports of an ONNX model also get the file's names.
    """
    if not isinstance(state, Mapping | None):
        raise InputError(
            "state must be a dict from an input's name to an output's, not a "
            + type(state).__name__
        )
    if not (state or job.onnx):
        return job
    entry = job.entries["forward"]
    original = Original(entry, max_steps)
    original_args, original_kwargs = original.arguments
    entry = replace(entry, args=original_args, kwargs=original_kwargs)
    input_names = [name for name, _ in original.named_arguments()]
    results = output_names(original.result)
    if job.onnx:
        input_names, results = list(job.onnx.inputs), list(job.onnx.outputs)
    inputs = dict(zip(input_names, entry.leaves, strict=True))
    outputs = dict(zip(results, tensors_in(original.result), strict=True))
    if len(inputs) < len(input_names) or len(outputs) < len(results):
        raise InputError("two of the model's inputs, or two outputs, have one name")
    pairs = _checked_pairs(state or {}, inputs, outputs)
    if job.onnx:  # A file has no example, and its state starts as zeros.
        leaves = [
            torch.zeros_like(x) if name in pairs else x for name, x in inputs.items()
        ]
        assert entry.reference
        reference = replace(entry.reference, args=tuple(leaves))
        entry = replace(entry, args=tuple(leaves), reference=reference)
    wrapped = with_named_ports(entry, input_names, results, pairs)
    return replace(job, entries={**job.entries, "forward": wrapped})


def _checked_pairs(
    state: Mapping[Any, Any], leaves: Mapping[str, Any], outputs: Mapping[str, Tensor]
) -> dict[str, str]:
    inputs = {name: leaf for name, leaf in leaves.items() if isinstance(leaf, Tensor)}
    pairs: dict[str, str] = {}
    for given_input, given_output in state.items():
        old = _port_named(given_input, inputs, "input")
        new = _port_named(given_output, outputs, "output")
        if _type(inputs[old]) != _type(outputs[new]):
            raise InputError(
                f"--state {given_input}={given_output} would put {_type(outputs[new])} "
                f"in the place of {_type(inputs[old])}. The outputs are "
                + _listed(outputs)
            )
        if old in pairs:
            raise InputError(f"--state names the input `{old}` twice")
        pairs[old] = new
    if pairs and len(pairs) == len(inputs):
        raise InputError(
            f"--state names every input, {code_list(inputs)}, so a call would take none"
        )
    return pairs


def _port_named(given: Any, ports: Mapping[str, Tensor], role: str) -> str:
    """A port goes by its own name, or by the one that the header's comment shows."""
    if isinstance(given, str):
        if given in ports:
            return given
        for name in ports:
            labels = name, *output_names({name: ports[name]})
            if f"/* {given} */" in map(comment, labels):
                return name
    raise InputError(
        f"--state names `{given}` as an {role}, but the {role}s are {_listed(ports)}"
    )


def _type(tensor: Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}"


def _listed(ports: Mapping[str, Tensor]) -> str:
    return ", ".join(f"`{name}` {_type(tensor)}" for name, tensor in ports.items())


def suggestion(interface: Interface) -> tuple[str, ...]:
    """Advice to keep the ports that look like state, if there are any."""
    pairs = _likely_pairs(interface.inputs, interface.outputs)
    if not pairs or interface.hop:
        return ()
    flags = " ".join(f"--state {shlex.quote(f'{x.label}={y.label}')}" for x, y in pairs)
    size = sum(x.nbytes for x, _ in pairs)
    return (
        f"If each call gets {code_list(x.label for x, _ in pairs)} from the call "
        f"before, add `{flags}`. The firmware then keeps those {size:,} bytes itself.",
    )


def _likely_pairs(
    inputs: Sequence[Port], outputs: Sequence[Port]
) -> list[tuple[Port, Port]]:
    """Inputs and outputs of one type, those with the most similar names first."""

    def could_pair(x: Port, y: Port) -> bool:
        is_one_type = (x.shape, x.dtype) == (y.shape, y.dtype)
        # The first of each is usually the signal, which a filter gives back changed.
        are_later_ports = x is not inputs[0] and y is not outputs[0]
        is_named_alike = len(x.label) > 1 and x.label in y.label
        return bool(x.label) and is_one_type and (are_later_ports or is_named_alike)

    def likeness(pair: tuple[Port, Port]) -> float:
        x, y = pair
        if y.label.startswith("y") and y.label[1:2].isdigit():  # It has only a place.
            return 0
        return difflib.SequenceMatcher(None, x.label, y.label).ratio()

    candidates = [(x, y) for x in inputs for y in outputs if could_pair(x, y)]
    chosen: dict[Port, Port] = {}
    for x, y in sorted(candidates, key=likeness, reverse=True):
        if x not in chosen and y not in chosen.values():
            chosen[x] = y
    if len(chosen) == len(inputs):
        return []
    return [(x, chosen[x]) for x in inputs if x in chosen]
