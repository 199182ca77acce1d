"""Operators against kernel lists: which are missing, and where else they exist."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from optrail._compiler import kernel_list
from optrail._graph.stages import Origin, Stage
from optrail._inspect.findings.finding import Finding, finding
from optrail._inspect.findings.rewrites import general_fields
from optrail._inspect.findings.wording.common import IN_PLAIN_C
from optrail._kernels import kernel_lists, recorded
from optrail._kernels.kernel_lists import KernelList
from optrail._kernels.signatures import Signature
from optrail._pte.program import Instruction, Method, Pte


@dataclass(frozen=True)
class Libraries:
    """The kernel lists to check a model against, and those that explain a gap."""

    #: The lists that the user's build has.
    chosen: Sequence[KernelList]
    #: Every named list on this machine, to say where else a kernel is.
    known: Sequence[KernelList]
    #: The operators of the Python runtime, once that is loaded.
    in_python: Collection[str] = ()

    @staticmethod
    def only(name: str) -> "Libraries":
        """One named list, with no other to say where else a kernel is."""
        lists = kernel_list.chosen(name)
        return Libraries(chosen=lists, known=lists)

    def providers(self, operator: str) -> tuple[str, ...]:
        """The names of the chosen lists that have an operator."""
        return kernel_lists.providers(operator, self.chosen)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(kernels.name for kernels in self.chosen)

    @property
    def is_plain_c(self) -> bool:
        return self.names == ("c",)

    def no_kernel_fields(self, operator: str) -> dict[str, str]:
        """What the wording of any finding about a missing kernel is filled in with."""
        fields = dict(general_fields(operator))
        if self.is_plain_c:
            return fields | {"lists": "optrail's plain C", "otherwise": IN_PLAIN_C}
        lists = " or ".join(f"`{name}`" for name in self.names)
        return fields | {"lists": lists or "any list"}

    def check(
        self, pte: Pte, stage: Stage
    ) -> tuple[dict[str, tuple[str, ...]], list[Finding]]:
        """The lists that have each operator, and a finding for each that has none."""
        kernels: dict[str, tuple[str, ...]] = {}
        findings = []
        for operator in pte.operators:
            providers = self.providers(operator)
            if not providers:
                findings.append(self.missing_kernel(operator, stage.origins(operator)))
            elif signature := self._uncovered_call(operator, pte):
                found = finding(
                    "kernel-variant",
                    [operator],
                    stage.origins(operator),
                    lists=" and ".join(f"`{name}`" for name in providers),
                    signature=signature,
                )
                findings.append(found)
                providers = ()
            kernels[operator] = providers
        return kernels, findings

    def _uncovered_call(self, operator: str, pte: Pte) -> str:
        """Describe the tensors of a call that no `arg_meta` allows; empty if none."""
        signatures: list[Signature] = []
        for kernels in self.chosen:
            if entry := kernels.get(operator):
                if not entry._signatures:
                    return ""  # A kernel without `arg_meta` takes any call.
                signatures += entry._signatures
        if not signatures:
            return ""
        for method in pte.methods:
            for call in method.body.instructions:
                if call.target != operator:
                    continue
                tensors = _dtypes_and_dim_orders(method, call)
                if not any(signature.takes(tensors) for signature in signatures):
                    return ", ".join(
                        f"{dtype} {list(order)}" for dtype, order in tensors
                    )
        return ""

    def missing_kernel(self, operator: str, origins: Sequence[Origin]) -> Finding:
        """Explain an operator that none of the chosen lists has."""
        fields = self.no_kernel_fields(operator)
        elsewhere = kernel_lists.providers(operator, self.known)
        in_wheel = [name for name in elsewhere if name in kernel_lists.IN_WHEEL]
        library = in_wheel[0] if in_wheel else None
        runs_in_python = operator in self.in_python and operator.startswith("aten::")
        if self.is_plain_c:
            kind = "no-c-kernel"
            if library:
                fields["also"] = (
                    f" Or use `--runtime executorch`: its {library} library has one."
                )
        elif library:
            kind = "kernel-elsewhere"
            file = kernel_lists.IN_WHEEL[library]
            fields["list"] = library
            fields["elsewhere"] = f"the {library} library (`{file}`)"
            if library == "quantized":
                fields["also"] = (
                    " The export script also needs "
                    "`import executorch.kernels.quantized`."
                )
        elif "optimized" in elsewhere or runs_in_python:
            kind = "python-only-kernel"
        else:
            kind = "missing-kernel"
            if "aten" in elsewhere or recorded.in_aten_list(operator):
                fields["also"] = (
                    " The operator is listed in `kernels/aten/functions.yaml`, but a "
                    "microcontroller build does not use that list."
                )
        return finding(kind, [operator], origins, **fields)


def _dtypes_and_dim_orders(
    method: Method, call: Instruction
) -> list[tuple[str, tuple[int, ...]]]:
    """The dtype and dim order of each tensor that a kernel is given."""
    # The last argument is only what the call returns.
    arguments = [method.body.values[index] for index in call.arguments[:-1]]
    return [
        (value.dtype, value.dim_order) for value in arguments if value.kind == "Tensor"
    ]
