"""A sample call through every stage, with the portable kernels alone."""

import functools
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
from optrail._why.trials import NOT_RUN, RUNS, Trial

#: The sample's write to its own input. Inside a model, an in-place call needs none.
_WRITE_BACK = "aten::copy_"
_NAMED_BY_ERROR = re.compile(r"(?<=Operator )torch\._ops\.\S+|Missing out variants: .*")


def _culprits(error: Exception) -> tuple[str, ...]:
    found = _NAMED_BY_ERROR.search(str(error))
    return tuple(sorted(opnames.readings(found[0]))) if found else ()


def trial(sample: Sample) -> Trial:
    model, inputs = sample.model()
    try:
        exported = torch.export.export(model, plain_copy(inputs))
    except Exception:
        return Trial(sample.text, overloads_of(sample.inner_calls()), "export")
    aten = capture.stage(exported)
    overloads = {name for name in aten.operators if name.startswith("aten::")}
    ended = functools.partial(Trial, sample.text, tuple(sorted(overloads - PLUMBING)))
    stage = "edge"
    try:
        edge = exir.to_edge(exported)
        stage = "executorch"
        pte = edge.to_executorch().buffer
    except Exception as error:
        return ended(stage, (), _culprits(error))
    operators = read_pte(pte).operators
    becomes = tuple(name for name in operators if opnames.key(name) != _WRITE_BACK)
    # The Python runtime has optimized kernels too, so a run alone would prove nothing.
    portable = [kernel_lists.kernel_list("portable")]
    if missing := [n for n in operators if not kernel_lists.providers(n, portable)]:
        return ended("kernels", becomes, tuple(missing))
    tolerance = compare.tolerance_for(capture.dtypes_in(exported))
    # Many samples give exactly zero, which has no scale to go by.
    tolerance = tolerance._replace(atol=tolerance.absolute)
    return ended(_run(pte, model, inputs, tolerance), becomes)


def _run(pte: bytes, model: Any, inputs: Any, tolerance: compare.Tolerance) -> str:
    with torch.no_grad():
        expected = list(model(*plain_copy(inputs)))
    run = runtime.run(pte, "forward", [list(plain_copy(inputs))])
    if run.failure:
        return NOT_RUN if "Unsupported python type" in run.failure else "execute"
    actual = run.outputs[0][-len(expected) :]  # Mutated inputs come first.
    differs = compare.compare([actual], [expected], tolerance).difference
    return "compare" if differs else RUNS


def in_edge(sample: Sample) -> Sample:
    """The same call, made by its Edge graph."""
    model, inputs = sample.model()
    unchecked = exir.EdgeCompileConfig(_check_ir_validity=False)
    edge = exir.to_edge(torch.export.export(model, inputs), compile_config=unchecked)
    return Sample(sample.name, edge.exported_program().module().forward, inputs)
