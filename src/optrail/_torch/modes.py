"""Restoring torch's settings, which a script or a failed export may leave changed."""

import contextlib
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def restored() -> Iterator[None]:
    dtype, grad = torch.get_default_dtype(), torch.is_grad_enabled()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_default_dtype(dtype)
        torch.set_grad_enabled(grad)
