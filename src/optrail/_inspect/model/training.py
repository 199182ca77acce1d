"""Whether training mode changes what a model computes, and where."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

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

_FLAGS = ("train", "training", "dropout_p", "use_input_stats")


def hazards(entry: Entry, exported: Any) -> Iterator[Finding]:
    origins = list(_flagged(exported))
    matters = _eval_changes_result(entry, exported)
    if matters:
        origins += _changed_by_eval(entry, exported)
    if origins or matters:
        # One name for each place: batch norm also counts batches, with an `add_`.
        names: dict[tuple[str, str], str] = {}
        for o in origins:
            names.setdefault((o.module, o.source), o.module or o.operator)
        layers = code_list(dict.fromkeys(names.values()))
        yield finding("training-mode", origins=origins, layers=layers or "it")


def evaluating(model: nn.Module) -> nn.Module:
    return model.eval()


def blocks_export(entry: Entry) -> bool:
    """Whether a model that does not export would do so in eval mode."""
    if entry.is_training:
        with contextlib.suppress(Exception):
            return export(entry.then(evaluating)) is not None
    return False


def _flagged(exported: Any) -> Iterator[Origin]:
    """The calls whose own arguments say that they train."""
    for node in call_nodes(exported):
        given = arguments_of(node)
        training = any(map(given.get, _FLAGS))
        rate = given.get("p", given.get("dropout", 1))
        # Without running statistics, a norm uses the batch's in eval mode too.
        stateless = given.get("running_mean", True) is None
        decomposed = "batch_norm_legit_functional" in operator_name(node.target)
        if (training or decomposed) and rate and not stateless:
            yield node_origin(node)


def _eval_changes_result(entry: Entry, exported: Any) -> bool:
    """An `if self.training` of the user's own leaves no flag in the graph."""
    if not entry.is_training:
        return False

    def result(one: Entry) -> list[Any]:
        with eager.borrowed(one) as model, torch.random.fork_rng(devices=[]):
            # A random mask may keep everything by luck, but it moves the generator.
            return [*eager.outputs_of(model, one, one.leaves), torch.get_rng_state()]

    # Some layers take a fused path in eval mode, which rounds differently.
    tolerance = tolerance_for(dtypes_in(exported))
    with contextlib.suppress(Exception):
        results = [result(entry)], [result(entry.then(evaluating))]
        return bool(compare(*results, tolerance).difference)
    return False


def _changed_by_eval(entry: Entry, exported: Any) -> list[Origin]:
    """The calls that only one of the two modes makes."""
    with contextlib.suppress(Exception):
        training = _origins(exported)
        in_eval = _origins(export(entry.then(evaluating)))
        differing = training.keys() ^ in_eval.keys()
        return [origin for origin in training | in_eval if origin in differing]
    return []


def _origins(exported: Any) -> dict[Origin, None]:
    calls = stage(exported).calls
    return dict.fromkeys(c.origin for c in calls if opnames.is_operator(c.operator))
