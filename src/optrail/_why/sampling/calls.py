"""One sample call: its text, the model that makes it, and the ATen calls inside it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from optrail._torch import upstream
from optrail._torch.capture import operator_name
from optrail._torch.job import flatten, plain_copy, tensors_in, with_tensors

#: Export adds these around a call. They are not what a sample is about.
PLUMBING = {
    "aten::_assert_scalar.default",
    "aten::_assert_tensor_metadata.default",
    "aten::detach_.default",
    "aten::lift_fresh.default",
    "aten::lift_fresh_copy.default",
    "aten::sym_constrain_range_for_size.default",
    "aten::sym_size.int",
}


def _argument_text(value: Any) -> str:
    """An argument as a trial shows it, with a tensor as its dtype and shape."""
    if isinstance(value, torch.Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_argument_text, value))}]"
    if isinstance(value, float):
        return repr(float(f"{value:.3g}"))
    if callable(value):  # Its repr may hold an address.
        return getattr(value, "__name__", type(value).__name__)
    return repr(value)


def call_text(name: str, args: Any, kwargs: dict[str, Any]) -> str:
    """A call as text, such as ``F.relu(float32[2, 4], inplace=True)``."""
    arguments = [_argument_text(value) for value in args]
    arguments += [f"{key}={_argument_text(value)}" for key, value in kwargs.items()]
    return f"{name}({', '.join(arguments)})"


@dataclass(frozen=True)
class Sample:
    """One call of a function or a layer, with its arguments."""

    #: How the function or layer is written in Python.
    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)

    @property
    def text(self) -> str:
        return call_text(self.name, self.args, self.kwargs)

    @property
    def tensors(self) -> list[torch.Tensor]:
        return tensors_in((self.args, self.kwargs))

    def model(self) -> tuple[nn.Module, tuple[torch.Tensor, ...]]:
        """A model that makes this call, and its inputs: the call's tensors."""
        return _SampleModel(self).eval(), plain_copy(tuple(self.tensors))

    def inner_calls(self) -> "list[Sample]":
        """Each ATen call that it makes in eager PyTorch, as a sample of its own."""
        model, inputs = self.model()
        # With autograd out of the way, a composite operator is seen whole.
        with torch.inference_mode(), _CallRecorder() as recorder:
            model(*inputs)
        return recorder.samples


class _SampleModel(nn.Module):
    """Makes a sample's call, with its own inputs in place of the sample's tensors."""

    def __init__(self, sample: Sample) -> None:
        super().__init__()
        self.function = sample.function  # So that a layer is a submodule.
        self.sample = sample

    def forward(self, *tensors: torch.Tensor) -> Any:
        args, kwargs = with_tensors((self.sample.args, self.sample.kwargs), tensors)
        # Export cannot name `torch.return_types`, and a model would unpack them.
        return tuple(flatten(self.function(*args, **kwargs)))


class _CallRecorder(upstream.TorchDispatchMode):
    """Keeps each ATen call that is made inside it as a sample."""

    def __init__(self) -> None:
        super().__init__()
        self.samples: list[Sample] = []

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if operator_name(func) not in PLUMBING:
            copied_args, copied_kwargs = plain_copy((args, kwargs))
            self.samples.append(Sample(str(func), func, copied_args, copied_kwargs))
        return func(*args, **kwargs)


def overloads_of(samples: list[Sample]) -> tuple[str, ...]:
    """The distinct overloads of the samples that `Sample.inner_calls` gave, sorted."""
    return tuple(sorted({operator_name(sample.function) for sample in samples}))
