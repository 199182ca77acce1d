"""What the advice of all stages shares."""

import re
from typing import NamedTuple


class Advice(NamedTuple):
    """The words for one kind of fault. `cause` and `fix` hold fields to fill in."""

    #: Its heading in docs/errors.md. Causes of one message share a heading.
    title: str
    cause: str
    fix: str
    severity: str = "error"
    #: Where it arises. `inspect` never meets those of stage `elsewhere`.
    stage: str = ""

    @property
    def anchor(self) -> str:
        """The id that Sphinx gives its heading."""
        return re.sub(r"[^a-z0-9]+", "-", self.title.lower()).strip("-")


INITIALISE = (
    "To store the initial value in the `.pte`, add "
    "`InitializedMutableBufferPass({patterns})`, from "
    "`executorch.exir.passes.init_mutable_pass`, to the `passes` of the "
    "`ExecutorchBackendConfig` that you give `to_executorch`."
)
IN_PLAIN_C = (
    "Compute the same result from operators that plain C has, which "
    '`list(optrail.kernel_list("c"))` names.'
)
UNKNOWN = (
    "optrail does not know this message. Run `optrail inspect` again with `--verbose` "
    "to see the whole traceback, whose last lines name the check that failed."
)

#: The fields that name the finding's operators, if it has any.
OPERATOR_FIELDS = ("operators", "operator", "norm", "remainder", "products")
#: What stands in for each field of the advice when there is no model to ask.
GENERAL = {
    "operators": "An operator",
    "operator": "an operator",
    "norm": "a layer, group or instance norm",
    "remainder": "`%`",
    "products": "operators such as `addmm`",
    "refusal": "Plain C has the operator, but not for these sizes, settings or dtypes.",
    "layers": "dropout or a norm",
    "lists": "the libraries that the build links",
    "library": "portable",
    "list": "NAME",
    "kernel": "under the name of its out variant",
    "python": "torch.ops.aten.NAME.OVERLOAD",
    "rewrite": "",
    "otherwise": (
        "The general cure is to compute the same result from operators that have "
        "kernels; `optrail why NAME` tells you whether an operator has one. You can "
        "also write a kernel, and give its YAML file to `optrail inspect --kernels`."
    ),
    "also": "",
    "elsewhere": "another library",
    "dtypes": "a mix of them, or a complex one",
    "dtype": "this dtype's",
    "container": "named tuple or other class",
    "name": "YourClass",
    "parts": "A submodule",
    "flag": "`is_causal=True`",
    "dimensions": "A dimension",
    "shapes": (
        "Use the range that the message suggests, or remove the `Dim` from "
        "`dynamic_shapes`."
    ),
    "loop": (
        "For an `nn.LSTM`, `nn.GRU` or `nn.RNN` with a fixed batch size, export "
        "`optrail.as_scan(model)`, which keeps the loop over time in the `.pte`."
    ),
    "fixer": "export",
    "what": "A recurrent layer or a loop",
    "times": "once for each time step",
    "stopped": "rejected a call",
    "buffers": "a buffer",
    "patterns": '["buffer_name"]',
    "attributes": "an attribute",
    "attribute": "state",
    "inputs": "two inputs",
    "written": "an input",
    "input": "x",
    "method": "forward",
    "methods": "Two methods",
    "detail": "an output differs",
    "observed": "",
    "shape": "another size",
    "outcome": "fails or differs from eager PyTorch",
    "reason": "the Python runtime lacks something that it needs",
    "recipe": "",
    "signature": "other dtypes or dim orders",
    "share": "most",
    "layout": (
        "Before you export, convert each input with "
        "`x.clone(memory_format=torch.contiguous_format)`, and the weights with "
        "`model.to(memory_format=torch.contiguous_format)`."
    ),
}
