"""Export, to_edge and to_executorch, with a finding for whatever stops them."""

import traceback
from dataclasses import replace
from typing import Any

from executorch import exir

from optrail._base import progress
from optrail._graph.stages import Stage
from optrail._inspect.findings.coverage import Libraries
from optrail._inspect.findings.finding import Finding, as_error, finding, reworded
from optrail._inspect.model import (
    dimensions,
    hazards,
    loops,
    messages,
    quantized,
    refusals,
    training,
    unrolling,
)
from optrail._inspect.model.exporting import export
from optrail._torch import capture, schemas
from optrail._torch.job import Entry, Job


class Lowering:
    """One pass through the stages. Findings and snapshots collect as it goes."""

    def __init__(self, job: Job, libraries: Libraries, max_steps: int) -> None:
        self.job, self.libraries = job, libraries
        self.stages: list[Stage] = []
        self.findings: list[Finding] = []
        #: The exported program of each method that exported.
        self.exported: dict[str, Any] = {}
        #: The ExecuTorch program, or None if a stage refused the model.
        self.program = self._lower(max_steps)

    @property
    def unexported(self) -> list[str]:
        return [name for name in self.job.entries if name not in self.exported]

    def _lower(self, max_steps: int) -> Any:
        progress.step("exporting")
        for name, entry in self.job.entries.items():
            if (exported := self._export(entry)) is not None:
                self.exported[name] = exported
        if self.unexported:
            return None
        self.stages.append(replace(capture.stage(self.exported), name="ATen"))
        unrolled: list[unrolling.Loop] = []
        steps = 0
        for name, exported in self.exported.items():
            entry, found = self.job.entries[name], unrolling.loops_of(exported)
            tally = unrolling.total(found, exported)
            unrolled, steps = unrolled + found, steps + tally.steps
            if steps > max_steps:
                raise loops.refusal(entry, tally._replace(iterations=steps), max_steps)
            if entry.is_exported:  # A model was announced before its export.
                loops.announce(tally)
            self.findings += unrolling.warnings(found, entry)
            self.findings += training.hazards(entry, exported)
            self.findings += hazards.aliased_inputs(entry, exported)
            self.findings += dimensions.warnings(entry, exported)

        progress.step("lowering to Edge" + f", {steps:,} unrolled steps" * bool(steps))
        if (edge := self._to_edge()) is None:
            return None
        self.stages.append(capture.stage(edge))
        self.findings += unrolling.decomposed(unrolled, self.stages[-1].operators)
        for exported in self.exported.values():
            self.findings += unrolling.frozen_batches(exported)
        progress.step("writing the .pte")
        return self._to_executorch(edge)

    def _export(self, entry: Entry) -> Any:
        if entry.is_exported:
            return entry.model
        try:
            return export(entry)
        except Exception as error:
            traceback.print_exc()
            found = messages.failure(error, "export", entry)
        if training.blocks_export(entry):
            found = reworded(found, "training-mode", layers="it")
        self.findings.append(as_error(found, stage="export"))
        return None

    def _call_to_edge(self, config: Any) -> Any:
        if self.job.partitioner is None:
            return exir.to_edge(self.exported, compile_config=config)
        partitioner = self.job.partitioner
        if not isinstance(partitioner, list | dict):
            partitioner = [partitioner]
        return exir.to_edge_transform_and_lower(
            self.exported, partitioner=partitioner, compile_config=config
        )

    def _to_edge(self) -> Any:
        """`to_edge` names one culprit at a time, so excuse each and ask again."""
        config = self.job.edge_config
        refused: dict[str, str] = {}
        rejected: dict[str, str] = {}
        edge = None
        while edge is None:
            try:
                edge = self._call_to_edge(config)
            except Exception as error:
                traceback.print_exc()
                config = config or exir.EdgeCompileConfig()
                culprit = messages.not_core(error)
                if culprit and culprit[0] not in refused:
                    refused[culprit[0]] = culprit[1]
                    config = excusing(config, culprit[0])
                elif not rejected and (rejected := messages.rejected_dtypes(error)):
                    config = replace(config, _check_ir_validity=False)
                else:
                    self.findings.append(messages.failure(error, "edge"))
                    break
        if not refused and not rejected:
            return edge
        graph = capture.stage(edge) if edge else self.stages[0]
        self._supply_out_variants(graph)
        for name, text in refused.items():
            found = refusals.not_core(name, graph, text, self.libraries, self.findings)
            self.findings.append(found)
        message = "These operators are taking Tensor inputs with mismatched dtypes"
        for name, dtypes in rejected.items():
            origins = refusals.origins_of(graph, name)
            found = finding("edge-dtype", [name], origins, message, dtypes=dtypes)
            self.findings.append(found)
        if edge:
            explained = {*refused, *rejected}
            self.findings += refusals.foreseen(graph, explained, self.libraries)
        return None

    def _to_executorch(self, edge: Any) -> Any:
        graph = self.stages[-1]
        self._supply_out_variants(graph)
        buffers = {}
        for name, method in capture.methods_of(edge).items():
            buffers[name] = hazards.written_buffers(method)
            self.findings += hazards.written_inputs(method, self.exported[name])
        try:
            program = edge.to_executorch(self.job.unused_backend_config())
        except Exception as error:
            traceback.print_exc()
            suspects = list(self.findings)
            for name, exported in self.exported.items():
                entry = self.job.entries[name]
                suspects += unrolling.frozen_lengths(exported, entry)
            self.findings += refusals.emit_failure(
                error, graph, self.exported, self.job.edge_config, suspects
            )
            self.findings += refusals.foreseen(graph, set(), self.libraries)
            return None
        for name, final in capture.methods_of(program).items():
            aten = self.exported[name]
            self.findings += hazards.lost_state(buffers[name], final, aten)
        return program

    def _supply_out_variants(self, graph: Stage) -> None:
        if lacking := quantized.supply(graph.operators):
            self.findings.append(finding("quantized-import", lacking))


def excusing(config: Any, operator: str) -> Any:
    """An `EdgeCompileConfig` that also lets this operator through."""
    config = config or exir.EdgeCompileConfig()
    excused = [*config._core_aten_ops_exception_list, schemas.overload(operator)]
    return replace(config, _core_aten_ops_exception_list=excused)
