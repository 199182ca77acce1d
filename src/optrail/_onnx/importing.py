"""An ONNX file to a module with example inputs, and that to a job."""

import shlex
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnx import ModelProto
from torch import Tensor

from optrail._base.errors import InputError, summary
from optrail._compiler.errors import Refused
from optrail._display.values import counted
from optrail._onnx import loading
from optrail._onnx.graph import graph_of
from optrail._onnx.inputs import examples, inputs_of
from optrail._onnx.module import OnnxModel, Source
from optrail._onnx.protos import DTYPES, opset_of, shown, type_name
from optrail._onnx.rewrites import floats_computed_in, in_float32
from optrail._onnx.runtime import OnnxRuntime, Session
from optrail._onnx.survey import Survey
from optrail._torch.job import Entry, Job, OnnxFile

Imported = tuple[OnnxModel, tuple[Tensor, ...]]


def from_file(path: Path, shapes: Any, values: Any) -> Imported:
    """The module, and inputs on which ONNX Runtime gives numbers, if there are any."""
    model, args = imported(loading.load(path), str(path), shapes, values)
    source = model.source
    # A model that takes a logarithm or a root may need positive inputs.
    for lowest in (-1, 0.01):
        arrays = examples(source.inputs.varying, lowest)
        outputs = source.session.run(dict(zip(source.input_names, arrays, strict=True)))
        if all(np.isfinite(output).all() for output in outputs):
            return model, tuple(map(torch.tensor, arrays))
    return model, args


def imported(original: ModelProto, label: str, shapes: Any, values: Any) -> Imported:
    """Raises `Refused` with every node that cannot be imported."""
    try:
        proto = in_float32(original)
        graph = graph_of(proto.graph, opset_of(proto))
    except Exception as error:  # Such as a weight with too few bytes.
        raise InputError(f"{label} is damaged: {shown(summary(error))}") from None
    inputs = inputs_of(proto.graph, shapes, values)
    _require_plain_outputs(proto)
    session = Session(original, inputs.constants)
    source = Source(graph, inputs, session, floats_computed_in(original))
    model = OnnxModel(source)
    args = tuple(map(torch.tensor, examples(inputs.varying, -1)))
    survey = Survey(model.add_weight, source.folded_for(args), proto, inputs.varying)
    with torch.no_grad():
        survey.output_tensors(graph, source.scope(args))
    if survey.unsupported:
        raise _refusal(survey, label)
    if survey.failures:
        node, cause = next(iter(survey.failures.items()))
        given = ", ".join(map(str, inputs.varying))
        raise InputError(
            f"{label} fails at `{node.label}` on {given}: {cause}. "
            f"Check that the model takes these sizes.{_about_set(survey)}"
        )
    if advice := _about_set(survey):
        source.warnings = (
            "The model branches on its data, and made-up integers may never take one "
            f"of the branches.{advice}",
        )
    return model, args


def with_the_file_as_reference(job: Job) -> Job:
    """With ONNX Runtime as the reference, if the model is an unchanged import."""
    entry = job.entries["forward"]
    if not isinstance(entry.model, OnnxModel) or entry.kwargs:
        return job
    if not entry.model.has_the_weights_of_the_file():
        return job
    source: Source = entry.model.source
    runtime = OnnxRuntime(source.session, source.input_names)
    entry = replace(entry, reference=Entry(runtime, entry.args, entry.kwargs))
    file = OnnxFile(
        tuple(map(shown, source.input_names)),
        tuple(map(shown, source.graph.outputs)),
        tuple(source.other_floats),
        (*source.warnings, *source.session.warnings),
    )
    return replace(job, entries={**job.entries, "forward": entry}, onnx=file)


def _require_plain_outputs(model: ModelProto) -> None:
    for port in model.graph.output:
        element_type = port.type.tensor_type.elem_type
        if not port.type.HasField("tensor_type"):
            kind = "no tensor"
        elif element_type not in DTYPES:
            kind = type_name(element_type)
        else:
            continue
        raise Refused(
            f"the output `{shown(port.name)}` is {kind}, and firmware gives only "
            f"tensors of {', '.join(map(type_name, DTYPES))}"
        )


def _refusal(survey: Survey, label: str) -> Refused:
    by_cause: dict[str, list[str]] = defaultdict(list)
    for node, reason in survey.unsupported.items():
        cause = reason or "the operator is not supported"
        by_cause[cause].append(f"`{node.label}`")
    listed = [f"{', '.join(nodes)}: {cause}" for cause, nodes in by_cause.items()]
    return Refused(
        f"{label} has {counted(len(survey.unsupported), 'node')} that optrail cannot "
        f"import. {'. '.join(listed)}.{_about_set(survey)}"
    )


def _about_set(survey: Survey) -> str:
    """Advice for small integer inputs, which often choose a branch or a length."""
    depends_on_data = survey.has_branch_on_data or any(
        "depends on the data" in reason for reason in survey.unsupported.values()
    )
    flags = [
        "--set " + shlex.quote(f"{shown(port.name)}=VALUE")
        for port in survey.inputs
        if port.dtype.kind != "f" and len(port.shape) <= 1
    ]
    if not (depends_on_data and flags):
        return ""
    return f" If an input is the same in every call, fix it: {' '.join(flags)}."
