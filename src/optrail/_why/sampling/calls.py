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
PLUMBING = frozenset(
    f"aten::{name}"
    for group in (
        ("_assert_scalar.default", "_assert_tensor_metadata.default", "sym_size.int"),
        ("detach_.default", "lift_fresh.default", "lift_fresh_copy.default"),
        ("sym_constrain_range_for_size.default",),
    )
    for name in group
)


def _shown(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_shown, value))}]"
    if isinstance(value, float):
        return repr(float(f"{value:.3g}"))
    if callable(value):  # Its repr may hold an address.
        return getattr(value, "__name__", type(value).__name__)
    return repr(value)


def call_text(name: str, args: Any, kwargs: dict[str, Any]) -> str:
    keywords = (f"{key}={_shown(value)}" for key, value in kwargs.items())
    return f"{name}({', '.join([*map(_shown, args), *keywords])})"


@dataclass(frozen=True)
class Sample:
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
        return _Model(self).eval(), plain_copy(tuple(self.tensors))

    def inner_calls(self) -> "list[Sample]":
        """Each ATen call that it makes in eager PyTorch, as a sample of its own."""
        model, inputs = self.model()
        # With autograd out of the way, a composite operator is seen whole.
        with torch.inference_mode(), _Recorder() as recorder:
            model(*inputs)
        return recorder.samples


class _Model(nn.Module):
    def __init__(self, sample: Sample) -> None:
        super().__init__()
        self.function, self.sample = sample.function, sample

    def forward(self, *tensors: torch.Tensor) -> Any:
        args, kwargs = with_tensors((self.sample.args, self.sample.kwargs), tensors)
        # Export cannot name `torch.return_types`, and a model would unpack them.
        return tuple(flatten(self.function(*args, **kwargs)))


class _Recorder(upstream.TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.samples: list[Sample] = []

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if operator_name(func) not in PLUMBING:
            self.samples.append(Sample(str(func), func, *plain_copy((args, kwargs))))
        return func(*args, **kwargs)


def overloads_of(samples: list[Sample]) -> tuple[str, ...]:
    return tuple(sorted({operator_name(sample.function) for sample in samples}))
