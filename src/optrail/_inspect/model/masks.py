"""Telling PyTorch's transformers whether their masks are causal."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from optrail._inspect.findings.finding import Finding, reworded
from optrail._inspect.model.remedy import Remedy, with_models
from optrail._torch import eager
from optrail._torch.job import Job

#: Each mask argument that is read, and the flag that saves reading it.
_FLAGS = {"mask": "is_causal", "src_mask": "src_is_causal", "tgt_mask": "tgt_is_causal"}
_READERS = (nn.Transformer, nn.TransformerEncoder, nn.TransformerDecoder)


def _is_causal(mask: torch.Tensor) -> bool:
    future = torch.ones_like(mask, dtype=torch.bool).triu(1)
    if mask.dtype == torch.bool:
        return torch.equal(mask, future)
    return torch.equal(mask, torch.zeros_like(mask).masked_fill(future, -torch.inf))


def _flagging(
    model: nn.Module, decide: Callable[[tuple[str, str], torch.Tensor], bool]
) -> nn.Module:
    def hook(path: str) -> Any:
        def add_flags(module: nn.Module, args: Any, kwargs: Any) -> Any:
            call = inspect.signature(module.forward).bind(*args, **kwargs)
            for name, flag in _FLAGS.items():
                mask = call.arguments.get(name)
                if mask is not None and call.arguments.get(flag) is None:
                    call.arguments[flag] = decide((path, flag), mask)
            return call.args, call.kwargs

        return add_flags

    for path, module in model.named_modules():
        if isinstance(module, _READERS):
            module.register_forward_pre_hook(hook(path), with_kwargs=True)
    return model


def remedies(fault: Finding, job: Job) -> Iterator[Remedy]:
    causal: dict[tuple[str, str], bool] = {}
    for entry in job.entries.values():
        if not entry.is_exported:
            with eager.borrowed(entry) as model:
                _flagging(model, lambda at, m: causal.setdefault(at, _is_causal(m)))
                eager.outputs_of(model, entry, entry.leaves)
    if not causal:
        return
    flags = dict.fromkeys(f"`{flag}={value}`" for (_, flag), value in causal.items())
    stated = reworded(fault, flag=" and ".join(flags))

    def told(model: nn.Module) -> nn.Module:
        return _flagging(model, lambda at, _: causal[at])

    yield Remedy(stated, with_models(job, told, same_results=True))
    yield Remedy(stated)
