"""Sample calls from the databases that PyTorch tests itself with."""

import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch

from optrail._torch import upstream
from optrail._why.sampling.calls import Sample, call_text, overloads_of

#: These need a GPU or sparse tensors, or are Python code over other operators.
_LEFT_OUT = ("jiterator", "masked.", "signal.", "sparse.", "to_sparse", "nn.Lazy")
#: Some entries have thousands of samples, which differ only in their sizes.
_MOST_SAMPLES = 100
_MOST_GROUPS = 4

#: Makes one source's samples, in groups that each call the same overloads.
SampleMaker = Callable[[], list[list[Sample]]]


def _python_name(name: str) -> str:
    """A database's name for a function as a user would write it, such as ``F.relu``."""
    if name.startswith("torch."):
        return name
    if name.startswith("nn.functional."):
        return name.replace("nn.functional.", "F.")
    if callable(getattr(torch, name, None)) or "." in name:
        return f"torch.{name}"
    return f"Tensor.{name}" if hasattr(torch.Tensor, name) else f"aten.{name}"


def _usual_dtype(entry: Any) -> Any:
    """The most ordinary dtype that an entry supports on the CPU, or None."""
    supported = entry.supported_dtypes("cpu")
    usual = (torch.float32, torch.int64, torch.complex64)
    return next((dtype for dtype in usual if dtype in supported), None)


def _oddness(sample: Sample) -> tuple[Any, ...]:
    """A sort key that puts ordinary calls before the databases' many edge cases."""
    tensors = sample.tensors
    first = tensors[0] if tensors else None
    has_empty_tensor = any(tensor.numel() == 0 for tensor in tensors)
    first_is_one_number = first is not None and first.numel() == 1
    any_is_one_number = any(tensor.numel() == 1 for tensor in tensors)
    first_is_flat = first is not None and first.dim() < 2
    has_empty_setting = "[]" in sample.name or "None" in sample.name
    return (
        has_empty_tensor,
        first_is_one_number,
        any_is_one_number,
        first_is_flat,
        has_empty_setting,
        len(sample.args) + len(sample.kwargs),
    )


def _grouped(samples: list[Sample]) -> list[list[Sample]]:
    """Group the samples that work in eager by the overloads they call, ordinary first.

    Keep the first few groups that call one overload or, failing those, one of several.
    """
    groups = defaultdict(list)
    for sample in sorted(samples, key=_oddness):
        with contextlib.suppress(Exception):
            inner = sample.inner_calls()
            # An entry's own wrapper may seed the generator, or reorder the arguments.
            is_wrapped = getattr(sample.function, "__name__", "") == "<lambda>"
            unwrapped = inner[0] if is_wrapped and len(inner) == 1 else sample
            groups[overloads_of(inner)].append(unwrapped)
    single = [group for overloads, group in groups.items() if len(overloads) == 1]
    several = [group for overloads, group in groups.items() if len(overloads) > 1]
    return single[:_MOST_GROUPS] or several[:1]


def _function_samples(entry: Any, name: str, function: Any) -> list[list[Sample]]:
    """The grouped samples of one spelling of an `op_db` entry."""
    inputs = entry.sample_inputs("cpu", _usual_dtype(entry))
    samples = [
        Sample(name, function, (given.input, *given.args), given.kwargs)
        for given in itertools.islice(inputs, _MOST_SAMPLES)
    ]
    if getattr(entry, "supports_rhs_python_scalar", False):
        # A number on the right often selects another overload.
        for sample in list(samples):
            left_operand = sample.args[0]
            samples.append(Sample(name, function, (left_operand, 2), sample.kwargs))
    return _grouped(samples)


def _layer_samples(entry: Any) -> list[list[Sample]]:
    """The most ordinary group of samples of a `module_db` entry."""
    samples = []
    requires_grad = training = False
    inputs = entry.module_inputs_func(
        entry, "cpu", torch.float32, requires_grad, training
    )
    for given in itertools.islice(inputs, _MOST_SAMPLES):
        constructor, forward = given.constructor_input, given.forward_input
        if forward is not None and "no_batch" not in given.desc:
            layer = entry.module_cls(*constructor.args, **constructor.kwargs)
            name = call_text(entry.name, constructor.args, constructor.kwargs)
            samples.append(Sample(name, layer, tuple(forward.args), forward.kwargs))
    return _grouped(samples)[:1]


def _spellings(entry: Any) -> Iterator[tuple[str, Any]]:
    """Yield the name and function of an entry, its aliases and its in-place form."""
    yield entry.name, entry.op
    for alias in entry.aliases or ():
        yield alias.name, alias.op
    if entry.inplace_variant and "." not in entry.name:
        yield f"{entry.name}_", entry.inplace_variant


def sources() -> dict[str, SampleMaker]:
    """Every source in both databases, by its name."""
    makers: dict[str, SampleMaker] = {}
    for entry in upstream.op_db:
        if entry.name.startswith(_LEFT_OUT) or _usual_dtype(entry) is None:
            continue
        variant = f"/{entry.variant_test_name}" if entry.variant_test_name else ""
        for spelling, function in _spellings(entry):
            name = _python_name(spelling)
            maker = functools.partial(_function_samples, entry, name, function)
            makers.setdefault(f"op_db:{name}{variant}", maker)
    for entry in upstream.module_db:
        if not entry.name.startswith(_LEFT_OUT):
            makers[f"module_db:{entry.name}"] = functools.partial(_layer_samples, entry)
    return makers
