"""For each kind of error, the fixes to try, best first."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from executorch import exir
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

from optrail._inspect.findings.finding import Finding, reworded
from optrail._inspect.model import masks, rewriting, size_remedies, training
from optrail._inspect.model.examination import Examination, InspectOptions
from optrail._inspect.model.lowering import config_excusing
from optrail._inspect.model.remedy import (
    Remedy,
    has_exported_program,
    with_entries,
    with_inputs,
    with_models,
)
from optrail._torch.job import Entry, Job, plain_copy, tensors_in

#: The kinds of error that a tensor's memory layout can cause.
_LAYOUT_KINDS = ("input-layout", "kernel-layout", "execute-failed", "mismatch")
_SHARE_BUFFERS = (
    "Give the `ExecutorchBackendConfig` "
    "`memory_planning_pass=MemoryPlanningPass(share_mutable_buffers=True)`, from "
    "`executorch.exir.passes`. Firmware must then give the methods the same arenas. "
    "To avoid sharing, merge the methods into one that takes a `keep` flag as an input."
)
_PLAIN_INPUTS = (
    "Before you export, convert each input with "
    "`x.clone(memory_format=torch.contiguous_format)`."
)


def remedies(
    fault: Finding, examination: Examination, options: InspectOptions
) -> Iterator[Remedy]:
    """Yield the fixes for an error. Each is prepared only if those before it failed."""
    job, kind = examination.job, fault.kind
    can_change_model = not has_exported_program(job)
    if kind in _LAYOUT_KINDS and can_change_model:
        yield from _plain_layouts(fault, job)
    if kind == "not-core":
        operator = fault.operators[0]
        config = config_excusing(job.edge_config, operator)
        yield Remedy(fault, replace(job, edge_config=config))
        # Letting the operator through has failed, so later fixes must not advise it.
        fields = options.libraries.no_kernel_fields(operator)
        fault = reworded(fault, "not-core-kernel-fails", **fields)

    if kind in rewriting.KINDS and fault.operators:
        yield from rewriting.remedies(fault, examination, options.libraries)
    elif kind in size_remedies.KINDS:
        yield from size_remedies.remedies(fault, examination)
    elif kind == "causal-mask":
        yield from masks.remedies(fault, job)
    elif kind == "training-mode" and can_change_model:
        yield Remedy(fault, with_models(job, training.in_eval_mode))
    elif kind == "state-requires-grad" and can_change_model:
        without_grad = with_models(job, lambda model: model.requires_grad_(False))
        yield Remedy(fault, without_grad, is_as_worded=False)
    elif kind == "lost-initial-value":
        # Every buffer's placeholder begins with `b_`. Only written ones are affected.
        passes = [*_backend_config(job).passes, InitializedMutableBufferPass(["b_"])]
        yield Remedy(fault, _with_backend_settings(job, passes=passes))
    elif kind == "not-decomposed":
        config = replace(job.edge_config, preserve_ops=[])
        yield Remedy(fault, replace(job, edge_config=config))
    elif kind == "unshared-state":
        yield from _shared_buffers(fault, job)


def _backend_config(job: Job) -> Any:
    return job.backend_config or exir.ExecutorchBackendConfig()


def _with_backend_settings(job: Job, **settings: Any) -> Job:
    config = replace(_backend_config(job), **settings)
    return replace(job, backend_config=config)


def _shared_buffers(fault: Finding, job: Job) -> Iterator[Remedy]:
    """Have the stock memory planner give all methods the same buffers."""
    planner = copy.copy(_backend_config(job).memory_planning_pass)
    if type(planner) is MemoryPlanningPass and not planner.share_mutable_buffers:
        planner.share_mutable_buffers = True
        yield Remedy(
            replace(fault, fix=_SHARE_BUFFERS),
            _with_backend_settings(job, memory_planning_pass=planner),
            ruled_out_by=("lost-initial-value", "mismatch", "python-state"),
        )


def _plain_layouts(fault: Finding, job: Job) -> Iterator[Remedy]:
    """Make the inputs contiguous and, if that is not enough, the weights too."""

    def with_plain_inputs(entry: Entry) -> Entry:
        return with_inputs(entry, plain_copy) if entry.args else entry

    inputs = tensors_in([entry.leaves for entry in job.entries.values()])
    unusual = [x for x in inputs if x.stride() != plain_copy(x).stride()]
    plain_inputs = with_entries(job, with_plain_inputs)
    if unusual:
        advice = _blamed_on_input_layout(fault, unusual)
        yield Remedy(advice, plain_inputs, ruled_out_by=_LAYOUT_KINDS)
    if fault.kind == "kernel-layout":
        plain_weights = with_models(
            plain_inputs, lambda model: model.to(memory_format=torch.contiguous_format)
        )
        yield Remedy(fault, plain_weights, ruled_out_by=_LAYOUT_KINDS)
        yield Remedy(reworded(fault, layout="The model creates that layout itself."))


def _blamed_on_input_layout(fault: Finding, unusual: list[torch.Tensor]) -> Finding:
    """Reword an error as the fault of these inputs, whose strides are not the usual."""
    without_culprit = replace(fault, operators=(), origins=())
    if all(x.is_contiguous() for x in unusual):
        return reworded(without_culprit, "ambiguous-layout")
    if any(x.is_contiguous(memory_format=torch.channels_last) for x in unusual):
        return reworded(fault, "kernel-layout", layout=_PLAIN_INPUTS)
    return reworded(without_culprit, "input-layout")
