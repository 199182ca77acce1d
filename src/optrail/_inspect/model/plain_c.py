"""A model as `fit` compiles it, so that `inspect --kernels c` and `fit` agree.

`fit` rewrites much that stops a plain export, such as Python state and complex numbers.
"""

import contextlib
import traceback
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from torch.fx import Graph

from optrail._base import compare, progress
from optrail._base.errors import InputError, summary
from optrail._compiler.errors import Refused
from optrail._compiler.frontend import emission, pipeline
from optrail._compiler.frontend.c_kernels import calls_with_no_c_kernel
from optrail._compiler.frontend.dag import operator_of, origin
from optrail._compiler.frontend.original import Original
from optrail._compiler.translation import Translation
from optrail._graph.stages import Origin, Stage
from optrail._inspect.findings import plain_c
from optrail._inspect.findings.coverage import Libraries
from optrail._inspect.findings.finding import Finding, finding
from optrail._inspect.findings.report import Report
from optrail._inspect.model.exporting import export
from optrail._pte.reader import load_pte
from optrail._target.compilers import Unavailable
from optrail._target.core import Fault
from optrail._target.host import HostProgram
from optrail._target.image import BuildFailed
from optrail._target.interface import header_text, interface_of
from optrail._torch import capture, eager
from optrail._torch.job import Entry, Job, tensors_in


class NotTraced(Exception):
    """The model does not export even as `fit` does it. A plain export may show why."""


def refusal(reason: str, stage: str) -> Finding:
    """The error for something that `fit` would stop at, in its own words."""
    return replace(finding("c-refusal", refusal=reason), stage=stage)


class LoweringToC:
    """Takes a job through `fit`'s compiler once, and keeps the snapshots."""

    def __init__(self, job: Job, libraries: Libraries, max_steps: int) -> None:
        self.job, self._libraries, self._max_steps = job, libraries, max_steps
        self.stages: list[Stage] = []
        #: The program that the front end wrote, by its method.
        self.exported: dict[str, Any] = {}
        #: The ExecuTorch program, or None if a stage refused the model.
        self.program: Any = None

    @property
    def unexported(self) -> list[str]:
        """The methods that the front end refused. It takes only ``forward``."""
        return [] if self.exported else ["forward"]

    @cached_property
    def as_written(self) -> dict[str, Any]:
        """The model's own export, on which a decomposition can be tried."""
        entry = self.job.entries["forward"]
        return {"forward": entry.model if entry.is_exported else export(entry)}

    def report(self, target: str, atol: float | None) -> Report:
        """Compile the model, and compare its C with the model on the example."""
        blank = Report(target, (), (), self._libraries.names)
        try:
            progress.step("running in eager PyTorch")
            with self._original_of(self.job.entries["forward"]) as original:
                graph = self._graph_of(original)
        except Refused as refused:
            return replace(blank, findings=(refusal(str(refused), "export"),))
        if errors := self._lower(graph):
            return replace(blank, stages=tuple(self.stages), findings=tuple(errors))

        pte, last = load_pte(self.program.buffer), capture.stage(self.program)
        report, c = plain_c.report_on(pte, target, self._libraries, last)
        report = replace(report, stages=(*self.stages, *report.stages))
        return self._compared(report, c, original, atol) if c else report

    @contextlib.contextmanager
    def _original_of(self, entry: Entry) -> Iterator[Original]:
        """The entry's model, with the changes of any fix that is being tried."""
        with eager.stand_in_for(entry) as model:
            if not entry.is_exported:
                entry = replace(entry, model=model, changes=())
            yield Original(entry, self._max_steps)

    def _graph_of(self, original: Original) -> Graph:
        progress.step("exporting, with loops for recurrent layers")
        try:
            return pipeline.whole_window_graph(original)
        except InputError:
            raise
        except Exception as error:
            raise NotTraced(summary(error)) from error

    def _lower(self, graph: Graph) -> list[Finding]:
        """Write the program. If that fails, return the errors."""
        progress.step("lowering")
        try:
            self.exported["forward"] = exported = emission.export(graph)
            self.stages.append(replace(capture.stage(self.exported), name="ATen"))
            edge = emission.as_edge(exported, self.job.edge_config)
            self.stages.append(capture.stage(edge))
            self.program = emission.as_executorch(edge)
        except Exception as error:
            traceback.print_exc()
            reason = f"It does not lower: {summary(error)}"
            return self._missing_kernels(graph) or [refusal(reason, "executorch")]
        return []

    def _missing_kernels(self, graph: Graph) -> list[Finding]:
        origins: dict[str, list[Origin]] = {}
        for node in calls_with_no_c_kernel(graph):
            operator = capture.operator_name(operator_of(node))
            origins.setdefault(operator, []).append(origin(node))
        return [self._libraries.missing_kernel(*each) for each in origins.items()]

    def _compared(
        self, report: Report, c: Translation, original: Original, atol: float | None
    ) -> Report:
        """The report with the error of the C, if this machine has a C compiler."""
        progress.step("running the C")
        interface = interface_of(load_pte(self.program.buffer))
        files = {**c.files, f"{interface.name}.h": header_text(interface)}
        one_call = [compare.as_array(x)[None] for x in original.example]
        try:
            outputs = HostProgram(files, interface).run(one_call, [True])
        except (Unavailable, BuildFailed):
            return report
        except Fault as fault:
            return replace(report, findings=(refusal(f"{fault}.", "execute"),))
        expected = original.result
        if reference := self.job.entries["forward"].reference:
            with self._original_of(reference) as other:
                expected = other.result
        other_floats = self.job.onnx.other_floats if self.job.onnx else ()
        comparison = compare.compare(
            [[np.asarray(y[0]) for y in outputs]],
            [list(map(compare.as_array, tensors_in(expected)))],
            compare.tolerance_for(other_floats, atol),
        )
        report = replace(report, max_abs_error=comparison.max_abs_error)
        if comparison.difference:
            reason = f"The C differs from the model: {comparison.difference}."
            return replace(report, findings=(refusal(reason, "compare"),))
        return report
