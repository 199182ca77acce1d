"""Operators against kernel lists: which are missing, and where else they exist."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from optrail._compiler import kernel_list
from optrail._graph.stages import Origin, Stage
from optrail._inspect.findings.finding import Finding, finding
from optrail._inspect.findings.rewrites import general_fields
from optrail._kernels import kernel_lists, recorded
from optrail._kernels.kernel_lists import KernelList
from optrail._pte.program import Pte

_IN_PLAIN_C = (
    "Compute it from operators that plain C has, which "
    '`list(optrail.kernel_list("c"))` names.'
)


@dataclass(frozen=True)
class Libraries:
    #: The lists that the user's build has.
    chosen: Sequence[KernelList]
    #: Every named list on this machine, to say where else a kernel is.
    known: Sequence[KernelList]
    #: The operators of the Python runtime, once that is loaded.
    in_python: Collection[str] = ()

    @staticmethod
    def only(name: str) -> "Libraries":
        return Libraries(lists := kernel_list.chosen(name), lists)

    def providers(self, operator: str) -> tuple[str, ...]:
        return kernel_lists.providers(operator, self.chosen)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(kernels.name for kernels in self.chosen)

    @property
    def is_plain_c(self) -> bool:
        return self.names == ("c",)

    def no_kernel_fields(self, operator: str) -> dict[str, str]:
        fields = dict(general_fields(operator))
        if self.is_plain_c:
            return fields | {"lists": "optrail's plain C", "otherwise": _IN_PLAIN_C}
        lists = " or ".join(f"`{name}`" for name in self.names)
        return fields | {"lists": lists or "any list"}

    def check(
        self, pte: Pte, stage: Stage
    ) -> tuple[dict[str, tuple[str, ...]], list[Finding]]:
        """The lists that have each operator, and a finding for each that has none."""
        kernels, findings = {}, []
        for name in pte.operators:
            kernels[name] = self.providers(name)
            if not kernels[name]:
                findings.append(self.missing(name, stage.origins(name)))
            elif call := self._uncovered_call(name, pte):
                lists = " and ".join(f"`{provider}`" for provider in kernels[name])
                where, fields = stage.origins(name), {"lists": lists, "signature": call}
                findings.append(finding("kernel-variant", [name], where, "", **fields))
                kernels[name] = ()
        return kernels, findings

    def _uncovered_call(self, operator: str, pte: Pte) -> str:
        """The tensors of a call that no `arg_meta` allows, if there is one."""
        entries = [entry for some in self.chosen if (entry := some.get(operator))]
        if not entries or not all(entry._signatures for entry in entries):
            return ""
        for method in pte.methods:
            for call in method.body.instructions:
                if call.target != operator:
                    continue
                # The last argument is only what the call returns.
                given = (method.body.values[index] for index in call.arguments[:-1])
                tensors = [(v.dtype, v.dim_order) for v in given if v.kind == "Tensor"]
                if not any(s.takes(tensors) for e in entries for s in e._signatures):
                    return ", ".join(f"{d} {list(o)}" for d, o in tensors)
        return ""

    def missing(self, operator: str, origins: Sequence[Origin]) -> Finding:
        """Explain an operator that none of the chosen lists has."""
        fields = self.no_kernel_fields(operator)
        elsewhere = kernel_lists.providers(operator, self.known)
        library = next((n for n in elsewhere if n in kernel_lists.IN_WHEEL), "")
        if self.is_plain_c:
            kind = "no-c-kernel"
            if library:
                fields["otherwise"] += (
                    f" Or use `--runtime executorch`: its {library} library has one."
                )
        elif library:
            kind, fields["list"] = "kernel-elsewhere", library
            file = kernel_lists.IN_WHEEL[library]
            fields["elsewhere"] = f"the {library} library (`{file}`)"
            if library == "quantized":
                fields["also"] = (
                    " Lowering needs `import executorch.kernels.quantized`."
                )
        elif "optimized" in elsewhere or (
            operator in self.in_python and operator.startswith("aten::")
        ):
            kind = "python-only-kernel"
        else:
            kind = "missing-kernel"
            if "aten" in elsewhere or recorded.in_aten_list(operator):
                fields["also"] = (
                    " It is listed in `kernels/aten/functions.yaml`, which a "
                    "microcontroller build does not use."
                )
        return finding(kind, [operator], origins, "", **fields)
