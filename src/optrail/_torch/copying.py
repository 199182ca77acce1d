"""A copy of a model that shares no state with it, where ``deepcopy`` gives none.

``deepcopy`` refuses a tensor that autograd made, as pruning, ``weight_norm`` and an
earlier call leave behind, and it leaves a lambda pointing at the original's layers.
"""

import copy
from collections.abc import Mapping
from types import CellType, FunctionType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from optrail._torch.heap import NOTHING, is_users_object, reachable, slots_of

_T = TypeVar("_T")


def copy_of(root: _T, replacements: Mapping[int, Any] | None = None) -> _T:
    """A deep copy of a model, or of anything that holds models and tensors.

    ``replacements`` maps the ``id`` of an object to what the copy has in its place.
    """
    # `deepcopy` takes what its memo has for an object, so the hard cases go in first.
    memo: dict[int, Any] = {id(NOTHING): NOTHING, **(replacements or {})}
    modules, functions, others = [], [], []
    for thing in reachable(root):
        is_compiled = isinstance(thing, torch.fx.GraphModule | torch.jit.ScriptModule)
        if id(thing) in memo or is_compiled:
            continue
        if isinstance(thing, nn.Module):
            # Not through __getstate__, in which a recurrent layer changes itself.
            memo[id(thing)] = object.__new__(type(thing))
            modules.append(thing)
        elif isinstance(thing, Tensor) and not thing.is_leaf:
            memo[id(thing)] = thing.detach().clone()
        elif isinstance(thing, FunctionType):
            if model_parts(thing):
                memo[id(thing)] = _blank_function_copy(thing)
                functions.append(thing)
        elif is_users_object(thing) or not any(slots_of(thing)):
            others.append(thing)
    # The innermost first, so that only what cannot be copied is shared.
    others.reverse()
    for thing in sorted(others, key=is_users_object):
        try:
            copy.deepcopy(thing, memo)
        except Exception:  # A lock, an open file or the like, which has to be shared.
            memo[id(thing)] = thing
    # Now fill in the blank modules and functions. Copying a GraphModule reads its
    # submodules, so the innermost come first.
    for module in reversed(modules):
        blank = memo[id(module)]
        vars(blank).update(copy.deepcopy(vars(module), memo))
    for function in functions:
        _fill_function_copy(memo[id(function)], function, memo)
    return copy.deepcopy(root, memo)


def model_parts(root: Any, *, through_code: bool = False) -> set[int]:
    """The ``id`` of each module and tensor that ``root`` holds."""
    things = reachable(root, through_code=through_code)
    return {id(thing) for thing in things if isinstance(thing, nn.Module | Tensor)}


def shared_by(twin: Any, original: Any) -> list[Any]:
    """The objects outside a copy that running it can change.

    These are its classes, globals and closures, and whatever could not be copied.
    """
    only_in_twin = set(map(id, reachable(twin))) - set(map(id, reachable(original)))
    within_reach = reachable(twin, through_code=True)
    return [thing for thing in within_reach if id(thing) not in only_in_twin]


def _blank_function_copy(function: FunctionType) -> FunctionType:
    """A function with the same code and empty closure cells.

    It gets its own copy of the globals too, if it names a layer among them.
    """
    cells = tuple(CellType() for _ in function.__closure__ or ())
    scope = function.__globals__
    if any(slot.holder is scope for slot in slots_of(function, through_code=False)):
        scope = dict(scope)
    blank = FunctionType(function.__code__, scope, function.__name__, closure=cells)
    vars(blank).update(vars(function))
    return blank


def _fill_function_copy(
    blank: FunctionType, function: FunctionType, memo: dict[int, Any]
) -> None:
    """Give a blank copy of a function copies of all that the function holds."""
    new_slots = list(slots_of(blank, through_code=False))
    old_slots = list(slots_of(function, through_code=False))
    for new, old in zip(new_slots, old_slots, strict=True):
        if old.read() is not NOTHING:
            new.write(copy.deepcopy(old.read(), memo))
