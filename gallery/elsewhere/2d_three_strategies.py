"""
Named, looped or unrolled
=========================

There are three ways to hand an LSTM to a target.

* **Keep the name** when the target has a kernel for it, as :doc:`ONNX <1_onnx>` does.
  The program is smallest, and each runtime must implement the whole operator.
* **Make a loop** when the target is a compiler, as :doc:`torch-mlir <2_torch_mlir>`
  does. The size is fixed, the operators are ordinary ones, and fusion merges what
  decomposition split.
* **Unroll** when the target should need neither an LSTM kernel nor control flow. That
  is what ExecuTorch gets by default, and the program grows with every step.

Here they are, measured side by side.
"""

# sphinx_gallery_requires = ["onnx", "onnxscript", "torch_mlir"]

# %%
# What a target must have
# -----------------------
#
# The last three pages gave ``nn.LSTM(4, 3)`` in all three forms: as imported from ONNX,
# converted to a loop, and imported with PyTorch's decompositions. All are MLIR modules,
# so one ruler measures them. We count the operations that work on tensors, leaving out
# weights and the packing and unpacking of lists.

# sphinx_gallery_start_ignore
import io
import logging
from collections import Counter

import torch
from torch_mlir import fx, ir
from torch_mlir.dialects import torch as torch_dialect
from torch_mlir.extras.onnx_importer import ModelInfo, NodeImporter
from torch_mlir.passmanager import PassManager

from optrail.guide import Table, quiet, show

quiet()
torch.manual_seed(0)
model = torch.nn.LSTM(4, 3).eval()
FREE = {"onnx.Constant", "vtensor.literal", "prim.ListUnpack", "prim.ListConstruct"}


def after(module, passes):
    PassManager.parse(f"builtin.module({passes})", module.context).run(module.operation)
    return module


def named(proto):
    info, context = ModelInfo(proto), ir.Context()
    torch_dialect.register_dialect(context)
    module = info.create_module(context=context)
    NodeImporter.define_function(info.main_graph, module.operation).import_all()
    return module


def unrolled(x):
    table = torch.export.default_decompositions()
    # The importer would install a log handler for the whole process if it found none.
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        return fx.export_and_import(model, x, decomposition_table=table)
    finally:
        logging.root.removeHandler(handler)


def measure(module):
    """A module's tensor operators, counted by name, and its size in bytes."""
    names = Counter()

    def count(operation):
        name = operation.name
        if name == "torch.operator":  # It holds the real name as an attribute.
            name = operation.attributes["name"].value
        name = name.removeprefix("torch.").removeprefix("aten.")
        if name not in FREE and any(
            "vtensor" in str(r.type) for r in operation.results
        ):
            names[name] += 1
        return ir.WalkResult.ADVANCE

    module.operation.walk(count)
    file = io.BytesIO()
    # The debugging information holds the paths of source files.
    after(module, "strip-debuginfo").operation.write_bytecode(file)
    return names, file.tell()


LENGTHS = [5, 15, 30]
operators = {"Named operator": {}, "Loop": {}, "Unrolled": {}}
sizes = {strategy: {} for strategy in operators}

for steps in LENGTHS:
    x = torch.randn(steps, 2, 4)
    proto = torch.onnx.export(model, (x,), dynamo=True, verbose=False).model_proto
    looped = after(named(proto), "func.func(convert-torch-onnx-to-torch)")
    forms = [named(proto), looped, unrolled(x)]
    for strategy, module in zip(operators, forms, strict=True):
        operators[strategy][steps], sizes[strategy][steps] = measure(module)

rows = []
for strategy, by_length in operators.items():
    names = sorted(by_length[5])
    assert all(sorted(counts) == names for counts in by_length.values())
    rows.append((strategy, len(names), ", ".join(f"`{name}`" for name in names)))
show(Table(["Strategy", "Count", "Operators"], rows))

assert rows[0][1] < min(rows[1][1], rows[2][1])
assert "onnx.LSTM" in operators["Named operator"][5]
assert "prim.Loop" in operators["Loop"][5]
# sphinx_gallery_end_ignore

# %%
# The named operator has the shortest list, but one entry of it is an entire LSTM. The
# other two lists hold only small, general operators, and the loop also asks the target
# for control flow. No list depends on the length.
#
# How large the program is
# ------------------------
#
# The bytes are those of the module in MLIR's binary format, weights included.

# sphinx_gallery_start_ignore
import matplotlib.pyplot as plt
import numpy as np

totals = {s: [counts.total() for counts in operators[s].values()] for s in operators}
headers = ["Strategy", *(f"{steps} steps" for steps in LENGTHS)]
show(Table(headers, [(s, *totals[s]) for s in totals], title="Tensor operations"))
show(Table(headers, [(s, *sizes[s].values()) for s in sizes], title="Bytes"))

fig, ax = plt.subplots(figsize=(5.2, 3.6), layout="constrained")
for (strategy, values), style in zip(totals.items(), ["^:", "s--", "o-"], strict=True):
    ax.plot(LENGTHS, values, style, label=strategy)
ax.set(xlabel="Sequence length (steps)", ylabel="Tensor operations", xticks=LENGTHS)
ax.set_title("Only the unrolled LSTM grows with length")
ax.legend(reverse=True)
show(fig)

for strategy in ("Named operator", "Loop"):
    assert len(set(totals[strategy])) == 1
    assert max(sizes[strategy].values()) < 1.05 * min(sizes[strategy].values())
(growth,) = set(np.diff(totals["Unrolled"]) / np.diff(LENGTHS))
assert growth > 0 and sizes["Unrolled"][30] > 2 * sizes["Loop"][30]
print(f"Unrolling adds {growth:.0f} operations a step.")
# sphinx_gallery_end_ignore

# %%
# For the named operator and the loop, the length is only a number in the module. The
# unrolled form grows in a straight line. Bytes in other formats differ, but a ``.pte``
# file grows in the same way, for the same reason.
#
# When you simply call the model, :doc:`PyTorch chooses for itself <3b_eager_calls>`.
