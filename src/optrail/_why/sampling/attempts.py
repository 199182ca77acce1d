"""A sample call through every stage, with the portable kernels alone."""

import re
from typing import Any

import torch
from executorch import exir

from optrail._base import compare, opnames
from optrail._kernels import kernel_lists
from optrail._pte.reader import read_pte
from optrail._torch import capture, runtime
from optrail._torch.job import plain_copy
from optrail._why.sampling.calls import PLUMBING, Sample, overloads_of
from optrail._why.trials import NOT_RUN, RUNS, SampleTrial

#: The sample's write to its own input. Inside a model, an in-place call needs none.
_WRITE_BACK = "aten::copy_"
_NAMED_BY_ERROR = re.compile(r"(?<=Operator )torch\._ops\.\S+|Missing out variants: .*")


def _culprits(error: Exception) -> tuple[str, ...]:
    """The operators that an error of `to_edge` or `to_executorch` names."""
    found = _NAMED_BY_ERROR.search(str(error))
    return tuple(sorted(opnames.readings(found[0]))) if found else ()


def trial(sample: Sample) -> SampleTrial:
    """Export, lower and run a sample call, and record how far it gets."""
    call = sample.text
    model, inputs = sample.model()
    try:
        exported = torch.export.export(model, plain_copy(inputs))
    except Exception:
        return SampleTrial(call, overloads_of(sample.inner_calls()), "export")
    overloads = tuple(
        name
        for name in capture.stage(exported).operators
        if name.startswith("aten::") and name not in PLUMBING
    )
    try:
        edge = exir.to_edge(exported)
    except Exception as error:
        return SampleTrial(call, overloads, "edge", culprits=_culprits(error))
    try:
        pte = edge.to_executorch().buffer
    except Exception as error:
        return SampleTrial(call, overloads, "executorch", culprits=_culprits(error))

    operators = read_pte(pte).operators
    becomes = tuple(name for name in operators if opnames.key(name) != _WRITE_BACK)
    # The Python runtime has optimized kernels too, so a run alone would prove nothing.
    portable = [kernel_lists.kernel_list("portable")]
    missing = [name for name in operators if not kernel_lists.providers(name, portable)]
    if missing:
        return SampleTrial(call, overloads, "kernels", becomes, tuple(missing))
    tolerance = compare.tolerance_for(capture.dtypes_in(exported))
    # Many samples give exactly zero, which has no scale to go by.
    tolerance = tolerance._replace(atol=tolerance.absolute)
    outcome = _outcome_of_run(pte, model, inputs, tolerance)
    return SampleTrial(call, overloads, outcome, becomes)


def _outcome_of_run(
    pte: bytes, model: Any, inputs: Any, tolerance: compare.Tolerance
) -> str:
    """Run the .pte once, and compare its outputs with the model's."""
    with torch.no_grad():
        expected = list(model(*plain_copy(inputs)))
    run = runtime.run(pte, "forward", [list(plain_copy(inputs))])
    if run.failure:
        return NOT_RUN if "Unsupported python type" in run.failure else "execute"
    (returned,) = run.outputs
    actual = returned[-len(expected) :]  # Mutated inputs come first.
    differs = compare.compare([actual], [expected], tolerance).difference
    return "compare" if differs else RUNS


def in_edge(sample: Sample) -> Sample:
    """The same call, made by its Edge graph."""
    model, inputs = sample.model()
    unchecked = exir.EdgeCompileConfig(_check_ir_validity=False)
    edge = exir.to_edge(torch.export.export(model, inputs), compile_config=unchecked)
    return Sample(sample.name, edge.exported_program().module().forward, inputs)
