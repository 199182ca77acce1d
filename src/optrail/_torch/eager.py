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
MethodCall = tuple[str, list[Any]]


def copied(tree: Any) -> Any:
    """A copy of nested tensors, with their strides and with aliases still aliases."""
    copies = {id(tensor): copy.deepcopy(tensor.detach()) for tensor in tensors_in(tree)}
    return copy_of(tree, copies)


def jittered(tree: Any) -> Any:
    """Nested tensors with each float but zero moved up or down by its last bit.

    A model's outputs for them show ``compare`` how far it magnifies rounding.
    """
    generator = torch.Generator().manual_seed(0)

    def jitter(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_floating_point():
            return tensor
        # Each element moves toward either zero or its own double.
        factors = 2 * torch.randint(2, tensor.shape, generator=generator)
        moved = torch.nextafter(tensor, (tensor * factors).to(tensor.dtype))
        return moved.where(tensor.isfinite(), tensor).detach()

    return map_tensors(jitter, tree)


@contextlib.contextmanager
def stand_in_for(entry: Entry) -> Iterator[nn.Module]:
    """Give a model to run and change freely. The user's own ends as it began."""
    with _stand_ins([entry]) as (model,):
        yield model


@contextlib.contextmanager
def _stand_ins(entries: list[Entry]) -> Iterator[list[nn.Module]]:
    """Give a model for each entry, and afterwards undo what running them changed.

    They are copies, unless a copy is impossible or would still call into the original,
    as through a global. Then they are the originals.
    """
    models = [
        entry.model.module() if entry.is_exported else entry.model for entry in entries
    ]
    any_exported = any(entry.is_exported for entry in entries)
    copies = None if any_exported else _independent_copies(models)
    if copies:
        stand_ins, at_risk = copies, shared_by(copies, models)
    else:
        stand_ins, at_risk = models, reachable(models, through_code=True)
    undo = undoing(at_risk)
    try:
        pairs = zip(entries, stand_ins, strict=True)
        yield [entry.changed(model) for entry, model in pairs]
    finally:
        undo()


def _independent_copies(models: list[nn.Module]) -> list[nn.Module] | None:
    """Copies that reach no layer or tensor of the originals; None if there are none."""
    if any(isinstance(thing, torch.jit.ScriptModule) for thing in reachable(models)):
        return None  # A copy of a traced part no longer exports.
    try:
        copies = copy_of(models)
        shared = model_parts(copies, through_code=True) & model_parts(models)
    except Exception:
        return None
    return None if shared else copies


def failure(error: BaseException, when: str = "on its example inputs") -> InputError:
    """The error to raise when the user's model raised one, with the user's line."""
    origin = origin_of_error(error)
    where = f" at {origin.source}" if origin else ""
    return InputError(f"the model fails {when}{where}: {summary(error)}")


def outputs_of(model: nn.Module, entry: Entry, leaves: list[Any]) -> list[Any]:
    """Call a model on copies of flat inputs, and return copies of its flat outputs."""
    args, kwargs = entry.inputs_from(copied(leaves))
    with torch.no_grad():
        return list(copied(flatten(model(*args, **kwargs))))


def replay(entries: Mapping[str, Entry], calls: list[MethodCall]) -> list[list[Any]]:
    """The flat outputs of calls in turn, up to the first that the model refuses."""
    used = {name: entries[name].reference or entries[name] for name, _ in calls}
    outputs = []
    with _stand_ins(list(used.values())) as stand_ins:
        models = dict(zip(used, stand_ins, strict=True))
        with contextlib.suppress(Exception, SystemExit):
            for name, leaves in calls:
                outputs.append(outputs_of(models[name], used[name], leaves))
    return outputs
