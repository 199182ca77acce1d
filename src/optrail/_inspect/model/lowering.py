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
    loop_advice,
    messages,
    quantized,
    refusals,
    training,
    unrolling,
)
from optrail._inspect.model.exporting import export
from optrail._inspect.model.unrolling import LoopToUnroll
from optrail._torch import capture, schemas
from optrail._torch.job import Entry, Job


class Lowering:
    """Takes a job through the stages once, and keeps the findings and snapshots."""

    def __init__(self, job: Job, libraries: Libraries, max_steps: int) -> None:
        self.job = job
        self.libraries = libraries
        self.stages: list[Stage] = []
        self.findings: list[Finding] = []
        #: The exported program of each method that exported.
        self.exported: dict[str, Any] = {}
        #: For each method, the warnings of a dynamic batch size that `to_edge` fixed.
        self.frozen_batches: dict[str, list[Finding]] = {}
        #: The ExecuTorch program, or None if a stage refused the model.
        self.program = self._lower(max_steps)

    @property
    def as_written(self) -> dict[str, Any]:
        """The model's own exports, on which a decomposition can be tried."""
        return self.exported

    @property
    def unexported(self) -> list[str]:
        """The methods that export refused."""
        return [method for method in self.job.entries if method not in self.exported]

    def _lower(self, max_steps: int) -> Any:
        """Run the three stages. Return the program, or None at the first refusal."""
        progress.step("exporting")
        for method, entry in self.job.entries.items():
            if (exported := self._export(entry)) is not None:
                self.exported[method] = exported
        if self.unexported:
            return None
        self.stages.append(replace(capture.stage(self.exported), name="ATen"))
        loops, steps = self._check_exported(max_steps)

        if steps:
            progress.step(f"lowering to Edge, {steps:,} unrolled steps")
        else:
            progress.step("lowering to Edge")
        edge = self._to_edge()
        if edge is None:
            return None
        edge_stage = capture.stage(edge)
        self.stages.append(edge_stage)
        self.findings += unrolling.decomposed_layers(loops, edge_stage.operators)
        for method, exported in self.exported.items():
            self.frozen_batches[method] = list(unrolling.frozen_batches(exported))
            self.findings += self.frozen_batches[method]

        progress.step("writing the .pte")
        return self._to_executorch(edge, edge_stage)

    def _export(self, entry: Entry) -> Any:
        """Export one method. If that fails, record the error and return None."""
        if entry.is_exported:
            return entry.model
        try:
            return export(entry)
        except Exception as error:
            traceback.print_exc()
            found = messages.finding_for(error, "export", entry)
        if training.blocks_export(entry):
            found = reworded(found, "training-mode", layers="its layers")
        self.findings.append(as_error(found, stage="export"))
        return None

    def _check_exported(self, max_steps: int) -> tuple[list[LoopToUnroll], int]:
        """Record the warnings of each ATen graph. Return all loops and their steps."""
        all_loops: list[LoopToUnroll] = []
        steps = 0
        for method, exported in self.exported.items():
            entry = self.job.entries[method]
            loops = unrolling.loops_of(exported)
            tally = unrolling.total_tally(loops, exported)
            all_loops += loops
            steps += tally.steps
            if steps > max_steps:
                of_all_methods = tally._replace(iterations=steps)
                raise loop_advice.too_many_steps(entry, of_all_methods, max_steps)
            if entry.is_exported:  # A model was announced before its export.
                loop_advice.announce_if_slow(tally)
            self.findings += unrolling.warnings(loops, entry)
            self.findings += training.warnings(entry, exported)
            self.findings += hazards.aliased_inputs(entry, exported)
            self.findings += dimensions.warnings(entry, exported)
        return all_loops, steps

    def _call_to_edge(self, config: Any) -> Any:
        """Call `to_edge`, or its delegating form if the job has a partitioner."""
        if self.job.partitioner is None:
            return exir.to_edge(self.exported, compile_config=config)
        partitioner = self.job.partitioner
        if not isinstance(partitioner, list | dict):
            partitioner = [partitioner]
        return exir.to_edge_transform_and_lower(
            self.exported, partitioner=partitioner, compile_config=config
        )

    def _to_edge(self) -> Any:
        """Lower to Edge. If that is refused, record every cause and return None.

        `to_edge` names one culprit at a time, so this excuses each and asks again.
        """
        config = self.job.edge_config
        not_core: dict[str, str] = {}
        wrong_dtypes: dict[str, str] = {}
        edge = None
        while edge is None:
            try:
                edge = self._call_to_edge(config)
            except Exception as error:
                traceback.print_exc()
                config = config or exir.EdgeCompileConfig()
                refused = messages.not_core(error)
                rejected = messages.rejected_dtypes(error)
                if refused and refused.operator not in not_core:
                    not_core[refused.operator] = refused.sentence
                    config = config_excusing(config, refused.operator)
                elif rejected and not wrong_dtypes:
                    wrong_dtypes = rejected
                    config = replace(config, _check_ir_validity=False)
                else:
                    self.findings.append(messages.finding_for(error, "edge"))
                    break
        if not_core or wrong_dtypes:
            self._explain_edge_refusals(edge, not_core, wrong_dtypes)
            return None
        return edge

    def _explain_edge_refusals(
        self, edge: Any, not_core: dict[str, str], wrong_dtypes: dict[str, str]
    ) -> None:
        """Record an error for each operator that `to_edge` refused.

        ``edge`` is the program with those operators excused, or None if even that
        failed. ``not_core`` has upstream's sentence for each operator outside Core
        ATen, and ``wrong_dtypes`` the dtypes of each operator that Edge rejects.
        """
        aten_stage = self.stages[0]
        graph = capture.stage(edge) if edge else aten_stage
        self._load_quantized_out_variants(graph)
        for operator, sentence in not_core.items():
            found = refusals.not_core(
                operator, graph, sentence, self.libraries, self.findings
            )
            self.findings.append(found)
        for operator, dtypes in wrong_dtypes.items():
            self.findings.append(refusals.wrong_dtypes(operator, graph, dtypes))
        if edge:
            explained = {*not_core, *wrong_dtypes}
            self.findings += refusals.missing_kernels(graph, explained, self.libraries)

    def _to_executorch(self, edge: Any, edge_stage: Stage) -> Any:
        """Write the program. If that fails, record the errors and return None."""
        self._load_quantized_out_variants(edge_stage)
        # Read before `to_executorch`, which changes the Edge programs in place.
        state_buffers = {}
        for method, edge_program in capture.methods_of(edge).items():
            state_buffers[method] = hazards.state_buffers(edge_program)
            self.findings += hazards.written_inputs(edge_program, self.exported[method])
        try:
            program = edge.to_executorch(self.job.unused_backend_config())
        except Exception as error:
            traceback.print_exc()
            self._explain_executorch_failure(error, edge_stage)
            return None
        for method, final in capture.methods_of(program).items():
            aten = self.exported[method]
            self.findings += hazards.lost_state(state_buffers[method], final, aten)
        return program

    def _explain_executorch_failure(self, error: Exception, edge_stage: Stage) -> None:
        """Record why `to_executorch` failed, and which kernels are missing too."""
        suspects = list(self.findings)
        for method, exported in self.exported.items():
            suspects += unrolling.frozen_lengths(exported, self.job.entries[method])
        self.findings += refusals.executorch_failure(
            error, edge_stage, self.exported, self.job.edge_config, suspects
        )
        self.findings += refusals.missing_kernels(edge_stage, set(), self.libraries)

    def _load_quantized_out_variants(self, graph: Stage) -> None:
        """Load what the graph needs, and warn that the user's script must do so."""
        quantized.load_out_variants(graph.operators)
        if lacking := quantized.needing_the_import(graph.operators):
            self.findings.append(finding("quantized-import", lacking))


def config_excusing(config: Any, operator: str) -> Any:
    """An `EdgeCompileConfig` that also lets this operator through."""
    config = config or exir.EdgeCompileConfig()
    excused = [*config._core_aten_ops_exception_list, schemas.overload(operator)]
    return replace(config, _core_aten_ops_exception_list=excused)
