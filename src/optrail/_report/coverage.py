"""Operators against kernel lists: which are missing, and where else they exist."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from optrail._base import opnames
from optrail._graph.records import Origin
from optrail._kernels import kernel_lists, recorded
from optrail._kernels.kernel_lists import KernelList
from optrail._report.advice import REWRITES, finding
from optrail._report.records import Finding


@dataclass(frozen=True)
class Libraries:
    #: The lists that the user's build has.
    chosen: Sequence[KernelList]
    #: Every named list on this machine, to say where else a kernel is.
    known: Sequence[KernelList]

    def providers(self, operator: str) -> tuple[str, ...]:
        return kernel_lists.providers(operator, self.chosen)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(kernels.name for kernels in self.chosen)

    def no_kernel_fields(self, operator: str) -> dict[str, str]:
        return {
            "lists": " or ".join(f"`{name}`" for name in self.names) or "any list",
            "rewrite": REWRITES.get(opnames.base(operator), ""),
        }

    def missing(
        self,
        operator: str,
        origins: Sequence[Origin],
        python_runtime: Collection[str] = (),
    ) -> Finding:
        """Explain an operator that none of the chosen lists has."""
        fields = self.no_kernel_fields(operator)
        elsewhere = kernel_lists.providers(operator, self.known)
        if library := next(
            (name for name in elsewhere if name in kernel_lists.IN_WHEEL), ""
        ):
            kind = "kernel-elsewhere"
            fields |= {
                "library": library,
                "file": kernel_lists.IN_WHEEL[library],
                "also": "",
            }
            if library == "quantized":
                fields["also"] = (
                    " Lowering needs `import executorch.kernels.quantized`."
                )
        elif "optimized" in elsewhere or (
            operator in python_runtime and operator.startswith("aten::")
        ):
            kind = "python-only-kernel"
        else:
            kind, fields["also"] = "missing-kernel", ""
            if "aten" in elsewhere or recorded.in_aten_list(operator):
                fields["also"] = (
                    " It is listed in `kernels/aten/functions.yaml`, which a "
                    "microcontroller build does not use."
                )
        return finding(kind, [operator], origins, "", **fields)
