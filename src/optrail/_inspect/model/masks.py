"""Telling PyTorch's transformers whether their masks are causal."""

import functools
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
_TRANSFORMERS = (nn.Transformer, nn.TransformerEncoder, nn.TransformerDecoder)
#: Gives a flag's value from the transformer's path, the flag's name and the mask.
_FlagValue = Callable[[str, str, torch.Tensor], bool]


def remedies(fault: Finding, job: Job) -> Iterator[Remedy]:
    """Pass each transformer the `is_causal` flag that is true of the example's mask."""
    values = _true_flag_values(job)
    if not values:
        return
    keywords = dict.fromkeys(f"`{flag}={value}`" for (_, flag), value in values.items())
    advice = reworded(fault, flag=" and ".join(keywords))

    def with_flags(model: nn.Module) -> nn.Module:
        _hook_transformers(model, lambda path, flag, mask: values[path, flag])
        return model

    yield Remedy(advice, with_models(job, with_flags, same_results=True))
    yield Remedy(advice)


def _true_flag_values(job: Job) -> dict[tuple[str, str], bool]:
    """Run the job in eager to find each missing flag's value, by path and flag."""
    values: dict[tuple[str, str], bool] = {}

    def record(path: str, flag: str, mask: torch.Tensor) -> bool:
        return values.setdefault((path, flag), _is_causal(mask))

    for entry in job.entries.values():
        if not entry.is_exported:
            with eager.stand_in_for(entry) as model:
                _hook_transformers(model, record)
                eager.outputs_of(model, entry, entry.leaves)
    return values


def _is_causal(mask: torch.Tensor) -> bool:
    """Whether a boolean or additive mask hides exactly the later positions."""
    future = torch.ones_like(mask, dtype=torch.bool).triu(1)
    if mask.dtype == torch.bool:
        return torch.equal(mask, future)
    return torch.equal(mask, torch.zeros_like(mask).masked_fill(future, -torch.inf))


def _hook_transformers(model: nn.Module, flag_value: _FlagValue) -> None:
    """Make each transformer in the model get a flag for every mask that lacks one."""

    def add_flags(path: str, module: nn.Module, args: Any, kwargs: Any) -> Any:
        call = inspect.signature(module.forward).bind(*args, **kwargs)
        for mask_name, flag in _FLAGS.items():
            mask = call.arguments.get(mask_name)
            if mask is not None and call.arguments.get(flag) is None:
                call.arguments[flag] = flag_value(path, flag, mask)
        return call.args, call.kwargs

    for path, module in model.named_modules():
        if isinstance(module, _TRANSFORMERS):
            hook = functools.partial(add_flags, path)
            module.register_forward_pre_hook(hook, with_kwargs=True)
