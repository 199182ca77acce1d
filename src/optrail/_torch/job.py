"""A model with its example inputs and lowering settings, checked for shape."""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.export import ExportedProgram

from optrail._base.errors import InputError
from optrail._torch.upstream import pytree

SETTINGS = ("dynamic_shapes", "methods", "edge_config", "partitioner", "backend_config")


@dataclass(frozen=True)
class Entry:
    """One method to export."""

    model: Any
    #: None for an exported program that was saved without example inputs.
    args: tuple[Any, ...] | None
    kwargs: dict[str, Any]
    dynamic_shapes: Any = None
    #: The fixes being tried. Each takes a stand-in for the model, and returns it fixed.
    changes: tuple[Callable[[Any], Any], ...] = ()
    #: The entry whose eager results this one must give, if not its own.
    reference: "Entry | None" = None

    @property
    def is_exported(self) -> bool:
        return isinstance(self.model, ExportedProgram)

    @property
    def is_training(self) -> bool:
        """Whether any layer of the model is in training mode."""
        if self.is_exported:
            return False
        return any(module.training for module in self.model.modules())

    @property
    def plain_shapes(self) -> Any:
        """`dynamic_shapes` as nested tuples and dicts, not as a `ShapesCollection`."""
        shapes = self.dynamic_shapes
        if hasattr(shapes, "dynamic_shapes"):
            return shapes.dynamic_shapes(self.model, self.args, self.kwargs)
        return shapes

    @property
    def leaves(self) -> list[Any]:
        """The inputs in the flat order that a graph and a .pte take them in."""
        return flatten((self.args, self.kwargs))

    def then(self, change: Callable[[Any], Any]) -> "Entry":
        """This entry with one more of its `changes`."""
        return replace(self, changes=(*self.changes, change))

    def changed(self, model: Any) -> Any:
        """Apply the entry's `changes`, in order, to a stand-in for its model."""
        for change in self.changes:
            model = change(model)
        return model

    def inputs_from(self, leaves: list[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Flat inputs, nested as the example's `args` and `kwargs` are."""
        layout = pytree.tree_structure((self.args, self.kwargs))
        args, kwargs = pytree.tree_unflatten(leaves, layout)
        return args, kwargs


@dataclass(frozen=True)
class OnnxFile:
    """What is known of the file that a model was imported from."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    #: The floats that the file computes in, and the model replaces by float32.
    other_floats: tuple[str, ...]
    #: What limits the check, as when ONNX Runtime cannot run the file as it is.
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Job:
    """The methods to export, by name, and the settings to lower them with."""

    entries: dict[str, Entry] = field(default_factory=dict)
    edge_config: Any = None
    partitioner: Any = None
    backend_config: Any = None
    #: If this is set, the reference of ``forward`` is ONNX Runtime.
    onnx: OnnxFile | None = None

    @property
    def shares_buffers(self) -> bool:
        """Whether the methods' state is planned in one arena that they share."""
        planning = getattr(self.backend_config, "memory_planning_pass", None)
        return bool(getattr(planning, "share_mutable_buffers", False))

    def unused_backend_config(self) -> Any:
        """The backend config, with a memory planner that has planned nothing yet.

        A planner that shares buffers remembers its graphs, so it serves only once.
        """
        if not self.shares_buffers:
            return self.backend_config
        planning = copy.copy(self.backend_config.memory_planning_pass)
        planning.state = type(planning.state)()
        return replace(self.backend_config, memory_planning_pass=planning)


def flatten(tree: Any) -> list[Any]:
    return list(pytree.tree_leaves(tree))


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in flatten(tree) if isinstance(leaf, torch.Tensor)]


def map_tensors(function: Any, tree: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, function, tree)


def with_tensors(tree: Any, tensors: Iterable[torch.Tensor]) -> Any:
    """``tree``, with these tensors in the places of its own."""
    rest = iter(tensors)
    return map_tensors(lambda _: next(rest), tree)


def plain_copy(tree: Any) -> Any:
    """The same values, in contiguous tensors that nothing else holds."""

    def copy_one(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().clone(memory_format=torch.contiguous_format)

    return map_tensors(copy_one, tree)


def make_job(
    model: Any, args: Any = None, kwargs: Any = None, settings: Any = None
) -> Job:
    """Check what the user gave and make a `Job` of it, or raise `InputError`."""
    settings = {} if settings is None else settings
    if not isinstance(settings, Mapping) or not set(settings) <= set(SETTINGS):
        raise InputError(
            f"settings must be a dict with keys among {', '.join(SETTINGS)}, "
            f"not {str(settings)[:80]}"
        )
    entries = {"forward": _entry(model, args, kwargs, settings.get("dynamic_shapes"))}
    methods = settings.get("methods") or {}
    if not isinstance(methods, Mapping):
        raise InputError("methods must be a dict of names to (model, args)")
    for name, parts in methods.items():
        entries[str(name)] = _entry(*unpack(parts, f"method {name!r} is"))
    return Job(
        entries,
        edge_config=settings.get("edge_config"),
        partitioner=settings.get("partitioner"),
        backend_config=settings.get("backend_config"),
    )


def unpack(built: Any, subject: str) -> tuple[Any, ...]:
    """Check that ``built`` is a model followed by up to three more parts.

    An exported program may stand alone. ``subject`` opens the error's message.
    """
    if isinstance(built, ExportedProgram):
        return (built,)
    if not isinstance(built, tuple | list) or not 2 <= len(built) <= 4:
        raise InputError(
            f"{subject} a {type(built).__name__}; "
            "expected (model, args) or (model, args, kwargs)"
        )
    return tuple(built)


def _entry(
    model: Any, args: Any = None, kwargs: Any = None, shapes: Any = None
) -> Entry:
    if isinstance(model, torch.jit.ScriptModule):
        raise InputError("the model is TorchScript; pass the eager model it came from")
    if isinstance(model, ExportedProgram):
        if args is None and kwargs is None:
            args, kwargs = model.example_inputs or (None, {})
    elif not isinstance(model, torch.nn.Module):
        kind = type(model).__name__
        raise InputError(f"the model is a {kind}, not a torch.nn.Module")
    elif args is None and kwargs is None:
        raise InputError("a model needs example inputs, as a tuple such as (x,)")
    if not isinstance(args, tuple | list | None):
        kind = type(args).__name__
        raise InputError(f"args must be a tuple such as (x,), not a {kind}")
    if not isinstance(kwargs, Mapping | None):
        raise InputError(f"kwargs must be a dict, not a {type(kwargs).__name__}")
    if args is None and not kwargs and isinstance(model, ExportedProgram):
        return Entry(model, None, {})
    return Entry(model, tuple(args or ()), dict(kwargs or {}), shapes)
