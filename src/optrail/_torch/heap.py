"""Every place where a model can keep something: attributes, classes, globals, cells."""

import argparse
import collections
import contextlib
import dis
import functools
import inspect
import queue
import sys
import threading
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from optrail._torch.provenance import is_users
from optrail._torch.upstream import pytree

#: What an empty slot holds.
NOTHING = object()
#: A recurrent layer renews these by itself whenever its weights are other tensors.
_CACHES = ("_flat_weights", "_flat_weight_refs")
#: The standard library's objects that are made to hold a program's values.
_NAMESPACES = (
    types.SimpleNamespace,
    argparse.Namespace,
    collections.UserDict,
    collections.UserList,
    queue.Queue,
    threading.local,
)
_CODE = types.FunctionType | types.ModuleType | type
#: The attributes through which Python's own wrappers hold something.
_WRAPPED = {
    types.MethodType: ("__self__", "__func__"),
    types.BuiltinMethodType: ("__self__",),
    types.MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    np.random.Generator: ("bit_generator",),
}


class Slot(NamedTuple):
    """One place that holds a value: an attribute or an item of ``holder``."""

    #: As the user would write it. An item goes by the name of its container.
    name: str
    holder: Any
    key: Any
    is_attribute: bool = False

    def read(self) -> Any:
        """The value in the slot, or `NOTHING`."""
        try:
            if self.is_attribute and isinstance(self.holder, type):
                return vars(self.holder)[self.key]
            if self.is_attribute:
                return getattr(self.holder, self.key)
            return self.holder[self.key]
        except (LookupError, AttributeError, ValueError):  # The last for an empty cell.
            return NOTHING

    def write(self, value: Any) -> None:
        """Put a value in the slot. `NOTHING` empties it."""
        if self.is_attribute:
            if value is NOTHING:
                delattr(self.holder, self.key)
            else:
                setattr(self.holder, self.key, value)
        elif value is NOTHING:
            del self.holder[self.key]
        else:
            self.holder[self.key] = value


def is_leaf(value: Any) -> bool:
    """Whether a value is anything but a tuple.

    A tuple has no slots to write, so its items count as held by the tuple's own slot.
    """
    return not isinstance(value, tuple)


def leaves(value: Any) -> list[Any]:
    """The items of nested tuples. Any other value is its own only leaf."""
    return [value] if is_leaf(value) else pytree.tree_leaves(value, is_leaf)


@functools.cache
def _is_users_module(name: str) -> bool:
    if name in sys.builtin_module_names:
        return False
    file = getattr(sys.modules.get(name), "__file__", None)
    return file is None or is_users(file)  # A notebook has no file.


def is_users_object(value: Any) -> bool:
    """Whether the user's code may keep state in a value's attributes."""
    if isinstance(value, _NAMESPACES):
        return True
    if not _is_users_module(type(value).__module__):
        return False
    has_attributes = hasattr(value, "__dict__") or hasattr(value, "__slots__")
    return has_attributes and not isinstance(value, torch.Tensor | type)


def _is_library_file(file: str | None) -> bool:
    return not file or not is_users(file) or "site-packages" in file


def _code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    """A function's code, and that of every function inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _code_objects(constant)


def names_in(code: types.CodeType) -> list[str]:
    """The globals and attributes that a function, or one inside it, mentions."""
    return [name for each in _code_objects(code) for name in each.co_names]


@functools.lru_cache(maxsize=4096)
def _globals_in(code: types.CodeType) -> tuple[str, ...]:
    """The globals that a function, or one inside it, uses.

    Unlike `names_in`, this does not take `self.rnn` for a global called `rnn`.
    """
    names = []
    for each in _code_objects(code):
        for instruction in dis.get_instructions(each):
            if instruction.opname.endswith(("_GLOBAL", "LOAD_NAME")):
                names.append(instruction.argval)
    return tuple(dict.fromkeys(names))


@functools.cache
def _declared_slots(kind: type) -> list[str]:
    """The names in the ``__slots__`` of a class and of its bases."""
    members = inspect.getmembers_static(kind, inspect.ismemberdescriptor)
    return [name for name, _ in members]


def _attribute_slots(holder: Any, name: str, keys: Iterable[str]) -> Iterator[Slot]:
    return (Slot(f"{name}.{key}", holder, key, is_attribute=True) for key in keys)


def _item_slots(
    holder: dict[str, Any], name: str, keys: Iterable[str]
) -> Iterator[Slot]:
    return (Slot(f"{name}.{key}".lstrip("."), holder, key) for key in keys)


def _global_slots(function: types.FunctionType) -> Iterator[Slot]:
    """The globals that a function uses, and what it names in the user's own modules.

    They lead on into the user's functions and classes, but not from a library's code.
    """
    code = function.__code__
    for slot in _item_slots(function.__globals__, "", _globals_in(code)):
        value = slot.read()
        if isinstance(value, types.ModuleType):
            if not _is_library_file(vars(value).get("__file__")):
                yield from _item_slots(vars(value), slot.name, names_in(code))
        elif not isinstance(value, _CODE) or not _is_library_file(code.co_filename):
            yield slot


def _is_a_global_layer(slot: Slot) -> bool:
    """Whether a slot is a plain global, not a module's attribute, and holds a layer."""
    return slot.name == slot.key and isinstance(slot.read(), nn.Module)


def _function_slots(function: types.FunctionType, through_code: bool) -> Iterator[Slot]:
    """A function's closure cells, defaults, attributes and globals."""
    code, name = function.__code__, function.__name__
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    for variable, cell in cells:
        yield Slot(variable, cell, "cell_contents", is_attribute=True)
    yield from _attribute_slots(function, name, ("__defaults__", "__kwdefaults__"))
    yield from _item_slots(vars(function), name, list(vars(function)))
    if not is_users(code.co_filename):
        return
    for slot in _global_slots(function):
        # A lambda in a script may name its model as a global. Its copy must then
        # name the model's copy, so that global counts as the lambda's own.
        if through_code or _is_a_global_layer(slot):
            yield slot


def _class_slots(kind: type) -> Iterator[Slot]:
    """The attributes of a class and of its bases, where the user wrote them."""
    for owner in kind.__mro__:
        if _is_users_module(owner.__module__):
            yield from _attribute_slots(owner, owner.__name__, list(vars(owner)))


def _script_module_slots(module: torch.jit.ScriptModule, name: str) -> Iterator[Slot]:
    members = [
        *module.named_children(),
        *module.named_parameters(),
        *module.named_buffers(),
    ]
    own = [key for key, _ in members if "." not in key]
    return _attribute_slots(module, name, ["training", *own])


def _module_slots(module: nn.Module, name: str) -> Iterator[Slot]:
    """A module's parameters, buffers and children, then its other attributes."""
    registries = module._parameters, module._buffers, module._modules
    for registry in registries:
        yield from _item_slots(registry, name, list(registry))
    others = [
        key
        for key, value in list(vars(module).items())
        if key not in _CACHES and not any(value is each for each in registries)
    ]
    yield from _item_slots(vars(module), name, others)


def _object_slots(thing: Any, name: str) -> Iterator[Slot]:
    attributes = getattr(thing, "__dict__", {})
    yield from _item_slots(attributes, name, list(attributes))
    yield from _attribute_slots(thing, name, _declared_slots(thing.__class__))


def slots_of(thing: Any, name: str = "", through_code: bool = True) -> Iterator[Slot]:
    """Each place in which an object, called ``name``, directly holds a value.

    ``through_code`` includes what all copies of the object share: the attributes of
    classes, and the globals of functions.
    """
    if isinstance(thing, dict):
        yield from (Slot(name, thing, key) for key in list(thing))
    elif isinstance(thing, list | collections.deque):
        yield from (Slot(name, thing, index) for index in range(len(thing)))
    elif type(thing) in _WRAPPED:
        for key in _WRAPPED[type(thing)]:
            yield Slot(name, thing, key, is_attribute=True)
    elif isinstance(thing, types.FunctionType):
        yield from _function_slots(thing, through_code)
    elif isinstance(thing, type) and through_code:
        yield from _class_slots(thing)
    elif isinstance(thing, torch.jit.ScriptModule):
        yield from _script_module_slots(thing, name)

    # Not `elif`: the user's subclass of dict, say, has both items and attributes.
    if isinstance(thing, nn.Module) and not isinstance(thing, torch.jit.ScriptModule):
        yield from _module_slots(thing, name)
        yield Slot(name, thing, "__class__", is_attribute=True)
    elif is_users_object(thing):
        yield from _object_slots(thing, name)
        yield Slot(name, thing, "__class__", is_attribute=True)


class Reached(NamedTuple):
    """An object, and the shortest path by which it was reached."""

    path: str
    thing: Any


class Heap(NamedTuple):
    """Everything that can be reached from one object.

    A path names the steps from that root. It stays the same when the objects along it
    are replaced, so it can match the slots of two walks.
    """

    #: By their paths.
    slots: dict[str, Slot]
    #: Whatever the slots hold, by ``id``.
    things: dict[int, Reached]


def walk(root: Any, name: str = "self", *, through_code: bool = True) -> Heap:
    """Find every slot and object that ``root`` holds, breadth first."""
    heap = Heap(slots={}, things={})
    waiting = collections.deque([("", name, root)])
    while waiting:
        slot_path, slot_name, value = waiting.popleft()
        for index, thing in enumerate(leaves(value)):
            if isinstance(thing, str | int | float | None) or id(thing) in heap.things:
                continue
            path = f"{slot_path}/{index}"
            heap.things[id(thing)] = Reached(path, thing)
            with contextlib.suppress(ReferenceError):  # A dead weak proxy.
                for slot in slots_of(thing, slot_name, through_code):
                    inner_path = f"{path}/{slot.name} {slot.key!r}"
                    heap.slots[inner_path] = slot
                    waiting.append((inner_path, slot.name, slot.read()))
    return heap


def reachable(root: Any, *, through_code: bool = False) -> list[Any]:
    """``root`` and each object that it holds, however deep, once."""
    heap = walk(root, through_code=through_code)
    return [reached.thing for reached in heap.things.values()]
