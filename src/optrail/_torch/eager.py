"""Running the user's model in eager PyTorch without changing it or its inputs."""

import contextlib
import copy
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from optrail._base.errors import InputError, summary
from optrail._torch.copying import copy_of, model_parts, shared_by
from optrail._torch.heap import reachable
from optrail._torch.job import Entry, flatten, map_tensors, tensors_in
from optrail._torch.provenance import origin_of_error
from optrail._torch.snapshots import undoing

#: A method's name and its flat inputs.
Call = tuple[str, list[Any]]


def copied(tree: Any) -> Any:
    """Copies of the tensors, with their strides and with aliases still aliases."""
    return copy_of(tree, {id(t): copy.deepcopy(t.detach()) for t in tensors_in(tree)})


def jittered(tree: Any) -> Any:
    """Each float but zero moved by its last bit, for ``compare`` to size rounding."""
    chance = torch.Generator().manual_seed(0)

    def jitter(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_floating_point():
            return tensor
        toward = tensor * 2 * torch.randint(2, tensor.shape, generator=chance)
        moved = torch.nextafter(tensor, toward.to(tensor.dtype))
        return moved.where(tensor.isfinite(), tensor).detach()

    return map_tensors(jitter, tree)


@contextlib.contextmanager
def borrowed(entry: Entry) -> Iterator[nn.Module]:
    with _borrowed([entry]) as (model,):
        yield model


@contextlib.contextmanager
def _borrowed(entries: list[Entry]) -> Iterator[list[nn.Module]]:
    """Models to run and change freely; the originals end as they began.

    They are copies, unless a copy is impossible or would still call into the original,
    as through a global. Then they are the originals, which are restored afterwards.
    """
    models = [e.model.module() if e.is_exported else e.model for e in entries]
    copies = None if any(entry.is_exported for entry in entries) else _apart(models)
    live = shared_by(copies, models) if copies else reachable(models, through_code=True)
    undo = undoing(live)
    try:
        yield [e.changed(m) for e, m in zip(entries, copies or models, strict=True)]
    finally:
        undo()


def _apart(models: list[nn.Module]) -> list[nn.Module] | None:
    # A copy of a traced part no longer exports.
    if not any(isinstance(it, torch.jit.ScriptModule) for it in reachable(models)):
        with contextlib.suppress(Exception):
            copies = copy_of(models)
            if not model_parts(copies, through_code=True) & model_parts(models):
                return copies
    return None


def failure(error: BaseException, when: str = "on its example inputs") -> InputError:
    origin = origin_of_error(error)
    where = f" at {origin.source}" if origin else ""
    return InputError(f"the model fails {when}{where}: {summary(error)}")


def outputs_of(model: nn.Module, entry: Entry, leaves: list[Any]) -> list[Any]:
    args, kwargs = entry.inputs_from(copied(leaves))
    with torch.no_grad():
        return list(copied(flatten(model(*args, **kwargs))))


def replay(entries: Mapping[str, Entry], calls: list[Call]) -> list[list[Any]]:
    """The flat outputs of calls in turn, up to the first that the model refuses."""
    used = {name: entries[name].reference or entries[name] for name, _ in calls}
    outputs = []
    with _borrowed(list(used.values())) as stand_ins:
        models = dict(zip(used, stand_ins, strict=True))
        with contextlib.suppress(Exception, SystemExit):
            for name, leaves in calls:
                outputs.append(outputs_of(models[name], used[name], leaves))
    return outputs
