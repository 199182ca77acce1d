"""Running the user's model in eager PyTorch without changing it or its inputs."""

import contextlib
import copy
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from optrail._base.errors import InputError, summary
from optrail._model.job import Entry, flatten, map_tensors
from optrail._torch.provenance import origin_of_error

#: A second call shows whether state carries over in the same way.
CALLS = 2


def copied(tree: Any) -> Any:
    """Copies of the tensors, with their strides and with aliases still aliases."""
    copies: dict[int, torch.Tensor] = {}

    def duplicate(tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) not in copies:
            copies[id(tensor)] = copy.deepcopy(tensor.detach())
        return copies[id(tensor)]

    return map_tensors(duplicate, tree)


@contextlib.contextmanager
def borrowed(entry: Entry, *, in_eval_mode: bool = False) -> Iterator[nn.Module]:
    """A copy of the model; or, if it cannot be copied, itself, restored afterwards."""
    with _borrowed(entry) as model:
        if in_eval_mode:
            model.eval()
        yield model


@contextlib.contextmanager
def _borrowed(entry: Entry) -> Iterator[nn.Module]:
    model = entry.model.module() if entry.is_exported else entry.model
    if not entry.is_exported:
        with contextlib.suppress(Exception):
            model = copy.deepcopy(model)
        if model is not entry.model:
            yield model
            return
    attributes = [(vars(m), dict(vars(m))) for m in model.modules()]
    attributes += [(m._buffers, dict(m._buffers)) for m in model.modules()]
    tensors = [(buffer, buffer.detach().clone()) for buffer in model.buffers()]
    try:
        yield model
    finally:
        for live, saved in attributes:
            live.clear()
            live.update(saved)
        for buffer, value in tensors:
            buffer.detach().copy_(value)


def check_steps(steps: int, limit: int) -> None:
    if steps > limit:
        raise InputError(
            f"the model unrolls to {steps:,} steps or more, over the "
            f"limit of {limit:,}. "
            "Use optrail.as_scan or optrail.as_step, or raise --max-steps"
        )


@contextlib.contextmanager
def _counting_steps(model: nn.Module, limit: int) -> Iterator[None]:
    """Refuse a long sequence here, since merely exporting one takes minutes."""
    steps: Counter[nn.Module] = Counter()

    def count(module: nn.Module, args: Any, kwargs: Any) -> None:
        if torch.compiler.is_compiling():
            return  # Inside `scan` or `cond`, where nothing is unrolled.
        x = args[0] if args else kwargs.get("input")
        if isinstance(module, nn.RNNBase) and isinstance(x, torch.Tensor) and x.dim():
            length = x.shape[1 if module.batch_first and x.dim() == 3 else 0]
            steps[model] += length * module.num_layers * (1 + module.bidirectional)
        elif module is not model:
            steps[module] += 1
        check_steps(max(steps[module], steps[model]), limit)

    leaves = [module for module in model.modules() if not any(module.children())]
    hooks = [m.register_forward_pre_hook(count, with_kwargs=True) for m in leaves]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()


def expected_outputs(entry: Entry, max_steps: int) -> list[list[Any]]:
    """The flat outputs of each of the first calls."""
    outputs = []
    with borrowed(entry) as model, torch.no_grad():
        for call in range(CALLS):
            args, kwargs = copied((entry.args, entry.kwargs))
            try:
                with _counting_steps(model, max_steps):
                    outputs.append(copied(flatten(model(*args, **kwargs))))
            except InputError:
                raise
            except (Exception, SystemExit) as error:
                if call:
                    break  # A cache that is full after one call, say.
                origin = origin_of_error(error)
                where = f" at {origin.source}" if origin else ""
                raise InputError(
                    f"the model fails on its example inputs{where}: {summary(error)}"
                ) from error
    return outputs
