"""Whether training mode changes what a model computes, and where."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.fx import Node

from optrail._base import opnames
from optrail._base.compare import compare, tolerance_for
from optrail._display.values import code_list
from optrail._graph.stages import Origin
from optrail._inspect.findings.finding import Finding, finding
from optrail._inspect.model.exporting import export
from optrail._torch import eager
from optrail._torch.capture import (
    arguments_of,
    call_nodes,
    dtypes_in,
    node_origin,
    operator_name,
    stage,
)
from optrail._torch.job import Entry

#: The arguments that are true, or not zero, in a call made in training mode.
_TRAINING_FLAGS = ("train", "training", "dropout_p", "use_input_stats")


def warnings(entry: Entry, exported: Any) -> Iterator[Finding]:
    """Warn if training mode affects the method, and name the layers concerned."""
    origins = [node_origin(node) for node in call_nodes(exported) if _trains(node)]
    eval_changes_result = _eval_changes_result(entry, exported)
    if eval_changes_result:
        origins += _calls_of_one_mode_only(entry, exported)
    if origins or eval_changes_result:
        layers = code_list(_layer_names(origins))
        yield finding("training-mode", origins=origins, layers=layers or "its layers")


def in_eval_mode(model: nn.Module) -> nn.Module:
    return model.eval()


def blocks_export(entry: Entry) -> bool:
    """Whether a model that does not export would do so in eval mode."""
    if not entry.is_training:
        return False
    try:
        export(entry.then(in_eval_mode))
    except Exception:
        return False
    return True


def _layer_names(origins: list[Origin]) -> list[str]:
    """One name for each place, though batch norm also counts batches with an `add_`."""
    name_by_place: dict[tuple[str, str], str] = {}
    for origin in origins:
        place = (origin.module, origin.source)
        name_by_place.setdefault(place, origin.module or origin.operator)
    return list(dict.fromkeys(name_by_place.values()))


def _trains(node: Node) -> bool:
    """Whether a call's own arguments say that it acts as in training."""
    arguments = arguments_of(node)
    if arguments.get("p", arguments.get("dropout", 1)) in (0, None):
        return False  # It drops nothing.
    if "running_mean" in arguments and arguments["running_mean"] is None:
        return False  # Without running statistics, eval mode uses the batch's too.
    is_decomposed_norm = "batch_norm_legit_functional" in operator_name(node.target)
    return is_decomposed_norm or any(arguments.get(flag) for flag in _TRAINING_FLAGS)


def _eval_changes_result(entry: Entry, exported: Any) -> bool:
    """Run the model in both modes and compare.

    This finds an `if self.training` of the user's own, which the graph does not show.
    """
    if not entry.is_training:
        return False
    # Some layers take a fused path in eval mode, which rounds differently.
    tolerance = tolerance_for(dtypes_in(exported))
    with contextlib.suppress(Exception):
        in_training = _outputs_and_generator(entry)
        in_eval = _outputs_and_generator(entry.then(in_eval_mode))
        return bool(compare([in_training], [in_eval], tolerance).difference)
    return False


def _outputs_and_generator(entry: Entry) -> list[Any]:
    """The outputs of one call, followed by the random generator's state after it."""
    with eager.stand_in_for(entry) as model, torch.random.fork_rng(devices=[]):
        # A random mask may keep everything by luck, but it moves the generator.
        return [*eager.outputs_of(model, entry, entry.leaves), torch.get_rng_state()]


def _calls_of_one_mode_only(entry: Entry, exported: Any) -> list[Origin]:
    """The calls that only training mode makes, then those that only eval mode makes."""
    with contextlib.suppress(Exception):
        in_training = _origins(exported)
        in_eval = _origins(export(entry.then(in_eval_mode)))
        in_both = set(in_training) & set(in_eval)
        return [origin for origin in in_training + in_eval if origin not in in_both]
    return []


def _origins(exported: Any) -> list[Origin]:
    """The distinct origins of a graph's operator calls, in order."""
    calls = stage(exported).calls
    origins = [call.origin for call in calls if opnames.is_operator(call.operator)]
    return list(dict.fromkeys(origins))
