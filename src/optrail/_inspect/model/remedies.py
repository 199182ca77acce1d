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
from optrail._inspect.model.examination import Options, Outcome
from optrail._inspect.model.lowering import excusing
from optrail._inspect.model.remedy import Remedy, with_entries, with_inputs, with_models
from optrail._torch.job import Job, plain_copy, tensors_in

_OF_LAYOUT = ("input-layout", "kernel-layout", "execute-failed", "mismatch")
_SHARE = (
    "Give the `ExecutorchBackendConfig` "
    "`memory_planning_pass=MemoryPlanningPass(share_mutable_buffers=True)`, from "
    "`executorch.exir.passes`. Firmware must then give the methods the same arenas. "
    "One method with a `keep` flag as an input needs no sharing."
)


def remedies(fault: Finding, outcome: Outcome, options: Options) -> Iterator[Remedy]:
    job, kind = outcome.job, fault.kind
    changeable = not any(entry.is_exported for entry in job.entries.values())
    if kind in _OF_LAYOUT:
        yield from _plain_layouts(fault, job, changeable)
    if kind == "not-core":
        config = excusing(job.edge_config, fault.operators[0])
        yield Remedy(fault, replace(job, edge_config=config))
        fields = options.libraries.no_kernel_fields(fault.operators[0])
        fault = reworded(fault, "not-core-kernel-fails", **fields)
    if kind in rewriting.KINDS and fault.operators:
        yield from rewriting.remedies(fault, outcome, options.libraries)
    elif kind in size_remedies.KINDS:
        yield from size_remedies.remedies(fault, outcome)
    elif kind == "causal-mask":
        yield from masks.remedies(fault, job)
    elif kind == "training-mode" and changeable:
        yield Remedy(fault, with_models(job, training.evaluating))
    elif kind == "state-requires-grad" and changeable:
        frozen = with_models(job, lambda model: model.requires_grad_(False))
        yield Remedy(fault, frozen, literal=False)
    elif kind == "lost-initial-value":
        # Every buffer's placeholder begins so, and only written ones are affected.
        passes = [*_backend(job).passes, InitializedMutableBufferPass(["b_"])]
        yield Remedy(fault, _configured(job, passes=passes))
    elif kind == "not-decomposed":
        config = replace(job.edge_config, preserve_ops=[])
        yield Remedy(fault, replace(job, edge_config=config))
    elif kind == "unshared-state":
        planning = copy.copy(_backend(job).memory_planning_pass)
        if type(planning) is MemoryPlanningPass and not planning.share_mutable_buffers:
            planning.share_mutable_buffers = True
            yield Remedy(
                replace(fault, fix=_SHARE),
                _configured(job, memory_planning_pass=planning),
                ("lost-initial-value", "mismatch", "python-state"),
            )


def _backend(job: Job) -> Any:
    return job.backend_config or exir.ExecutorchBackendConfig()


def _configured(job: Job, **settings: Any) -> Job:
    config = replace(_backend(job), **settings)
    return replace(job, backend_config=config)


def _plain_layouts(fault: Finding, job: Job, changeable: bool) -> Iterator[Remedy]:
    inputs = tensors_in([entry.leaves for entry in job.entries.values()])
    odd = [x for x in inputs if x.stride() != plain_copy(x).stride()]
    plain = with_entries(job, lambda e: with_inputs(e, plain_copy) if e.args else e)
    if odd and changeable:
        stated = replace(fault, operators=(), origins=())
        if all(leaf.is_contiguous() for leaf in odd):
            stated = reworded(stated, "ambiguous-layout")
        elif any(x.is_contiguous(memory_format=torch.channels_last) for x in odd):
            stated = reworded(
                fault,
                "kernel-layout",
                layout="Export with plain inputs, "
                "`x.clone(memory_format=torch.contiguous_format)`.",
            )
        else:
            stated = reworded(stated, "input-layout")
        yield Remedy(stated, plain, _OF_LAYOUT)
    if fault.kind == "kernel-layout" and changeable:
        weights = with_models(
            plain, lambda model: model.to(memory_format=torch.contiguous_format)
        )
        yield Remedy(fault, weights, _OF_LAYOUT)
        yield Remedy(reworded(fault, layout="The model itself makes it so."))
