"""torch's global modes: seeing each call of a model, and restoring its settings."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class Intercepting(TorchFunctionMode):
    """A mode that hands each torch call to ``call``, unless Dynamo is tracing it."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        return self.call(func, args, kwargs)

    def call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


@contextlib.contextmanager
def restored() -> Iterator[None]:
    """Restore torch's default dtype, gradient mode and random state afterwards.

    A script or a failed export may leave them changed.
    """
    dtype, grad = torch.get_default_dtype(), torch.is_grad_enabled()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_default_dtype(dtype)
        torch.set_grad_enabled(grad)
