"""Export, to_edge and to_executorch, with a finding for whatever stops them."""

import dataclasses
import importlib
import traceback
from typing import Any

from executorch import exir

from optrail._base import opnames, progress
from optrail._base.errors import summary
from optrail._graph.records import Origin, Stage
from optrail._model import eager, hazards, messages, training
from optrail._model.exporting import export
from optrail._model.job import Entry, Job
from optrail._report.advice import as_error, finding
from optrail._report.coverage import Libraries
from optrail._report.records import Finding
from optrail._torch import capture, schemas


@dataclasses.dataclass(frozen=True)
class Lowered:
    #: The exported program of each method that exported.
    exported: dict[str, Any]
    stages: tuple[Stage, ...]
    findings: tuple[Finding, ...]
    #: The ExecuTorch program, or None if a stage refused the model.
    program: Any


def lower(job: Job, libraries: Libraries, max_steps: int) -> Lowered:
    work = _Lowering(job, libraries)
    program = work.run(max_steps)
    return Lowered(work.exported, tuple(work.stages), tuple(work.findings), program)


class _Lowering:
    """One pass through the stages. Findings and snapshots collect as it goes."""

    def __init__(self, job: Job, libraries: Libraries) -> None:
        self.job, self.libraries = job, libraries
        self.stages: list[Stage] = []
        self.findings: list[Finding] = []
        self.exported: dict[str, Any] = {}

    def run(self, max_steps: int) -> Any:
        """The ExecuTorch program, or None if a stage refused the model."""
        progress.step("exporting")
        for name, entry in self.job.entries.items():
            if (exported := self._export(entry)) is not None:
                self.exported[name] = exported
        if len(self.exported) < len(self.job.entries):
            return None
        self.stages.append(
            dataclasses.replace(capture.stage(self.exported), name="ATen")
        )
        layers = [x for e in self.exported.values() for x in hazards.unrolled_layers(e)]
        steps = sum(steps for _, steps in layers)
        eager.check_steps(steps, max_steps)
        self.findings += hazards.unrolling(layers)
        for name, exported in self.exported.items():
            self.findings += training.hazards(self.job.entries[name], exported)
            self.findings += hazards.aliased_inputs(self.job.entries[name], exported)
            self.findings += hazards.dynamic_lengths(self.job.entries[name], exported)

        progress.step(
            "lowering to Edge" + (f", {steps:,} unrolled steps" if steps else "")
        )
        edge = self._to_edge()
        if edge is None:
            return None
        self.stages.append(capture.stage(edge))
        kept = self.stages[-1].counts
        self.findings += (
            f for f in hazards.decomposed(layers) if f.operators[0] not in kept
        )
        progress.step("writing the .pte")
        return self._to_executorch(edge)

    def _export(self, entry: Entry) -> Any:
        if entry.is_exported:
            return entry.model
        try:
            return export(entry)
        except Exception as error:
            traceback.print_exc()
            found = messages.export_failure(error, entry.model)
        if training.blocks_export(entry):
            found = finding(
                "training-mode", (), found.origins, found.message, layers="it"
            )
        self.findings.append(
            dataclasses.replace(found, severity="error", stage="export")
        )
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
                    excused = [
                        *config._core_aten_ops_exception_list,
                        schemas.overload(culprit[0]),
                    ]
                    config = dataclasses.replace(
                        config, _core_aten_ops_exception_list=excused
                    )
                elif not rejected and (rejected := messages.rejected_dtypes(error)):
                    config = dataclasses.replace(config, _check_ir_validity=False)
                else:
                    self.findings.append(messages.failure(error, "edge"))
                    break
        if not refused and not rejected:
            return edge
        graph = capture.stage(edge) if edge else self.stages[0]
        for name, message in refused.items():
            self._explain_not_core(name, _origins(graph, name), message)
        message = "These operators are taking Tensor inputs with mismatched dtypes"
        for name, dtypes in rejected.items():
            origins = _origins(graph, name)
            self.findings.append(
                finding("edge-dtype", [name], origins, message, dtypes=dtypes)
            )
        if edge:
            self._foresee_missing_kernels(graph, {*refused, *rejected})
        return None

    def _explain_not_core(self, name: str, origins: list[Origin], message: str) -> None:
        in_training = [
            found
            for found in self.findings
            if found.kind == "training-mode"
            and {o.operator for o in found.origins} & {o.operator for o in origins}
        ]
        called = schemas.out_variant(name) or name
        if in_training:
            operators = (*in_training[0].operators, name)
            self.findings.append(
                as_error(
                    in_training[0], stage="edge", operators=operators, message=message
                )
            )
        elif libraries := self.libraries.providers(called):
            fields = {
                "library": libraries[0],
                "kernel": called,
                "python": opnames.python(name),
            }
            self.findings.append(
                finding("not-core", [name], origins, message, **fields)
            )
        else:
            fields = self.libraries.no_kernel_fields(name)
            self.findings.append(
                finding("not-core-no-kernel", [name], origins, message, **fields)
            )

    def _foresee_missing_kernels(self, edge: Stage, explained: set[str]) -> None:
        """Name now what would block the model next, to save a round trip."""
        calls = {call.operator: call.origin.operator for call in edge.calls}
        for name in edge.operators:
            called = schemas.out_variant(name)
            known = {name, calls[name], name.replace("_copy.", ".")} & explained
            if called and not known and not self.libraries.providers(called):
                self.findings.append(self.libraries.missing(called, edge.origins(name)))

    def _to_executorch(self, edge: Any) -> Any:
        graph = self.stages[-1]
        self._load_quantized_library(graph)
        buffers = {
            name: hazards.written_buffers(program)
            for name, program in capture.methods_of(edge).items()
        }
        try:
            program = edge.to_executorch(self.job.backend_config)
        except Exception as error:
            traceback.print_exc()
            self._explain_emit_failure(error, graph)
            self._foresee_missing_kernels(graph, set())
            return None
        for name, final in capture.methods_of(program).items():
            self.findings += hazards.lost_state(
                buffers[name], final, self.exported[name]
            )
        return program

    def _load_quantized_library(self, graph: Stage) -> None:
        quantized = [
            n for n in graph.operators if n.startswith("quantized_decomposed::")
        ]
        if lacking := [name for name in quantized if not schemas.out_variant(name)]:
            importlib.import_module("executorch.runtime")  # The library links to it.
            importlib.import_module("executorch.kernels.quantized")
            if loaded := [name for name in lacking if schemas.out_variant(name)]:
                self.findings.append(finding("quantized-import", loaded))

    def _explain_emit_failure(self, error: Exception, graph: Stage) -> None:
        frozen = [found for found in self.findings if found.kind == "frozen-length"]
        if names := messages.missing_out_variants(error):
            message = f"Missing out variants: {{{', '.join(map(repr, names))}}}"
            preserved = getattr(self.job.edge_config, "preserve_ops", ())
            kept = {opnames.base(capture.operator_name(op)) for op in preserved}
            for name in names:
                kind = "not-decomposed" if name in kept else "no-out-variant"
                origins = [
                    c.origin for c in graph.calls if opnames.base(c.operator) == name
                ]
                self.findings.append(finding(kind, [name], origins, message))
        elif frozen and messages.lost_dynamism(error):
            self.findings.append(
                as_error(frozen[0], stage="executorch", message=summary(error))
            )
        elif messages.requires_grad(error):
            origins = [
                o for e in self.exported.values() for _, o in hazards.buffer_writes(e)
            ]
            self.findings.append(
                finding("state-requires-grad", (), origins, summary(error))
            )
        else:
            self.findings.append(messages.failure(error, "executorch"))


def _origins(graph: Stage, operator: str) -> list[Origin]:
    """Where an operator is called, even after Edge has renamed it."""
    spellings = {operator, opnames.copying(operator)}
    return [
        c.origin for c in graph.calls if {c.operator, c.origin.operator} & spellings
    ]
