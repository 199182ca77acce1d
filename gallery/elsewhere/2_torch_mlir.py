"""
torch-mlir makes the LSTM a loop
================================

Should a compiler keep an LSTM as one operator? :doc:`ONNX <1_onnx>` keeps it whole and
ExecuTorch unrolls it. torch-mlir, a compiler front end for PyTorch and ONNX models,
takes a third way: it writes one step in ATen operators and puts a loop around it.

On this page you will:

* import an ONNX ``LSTM`` node and watch it become a loop;
* lower the loop to machine code, run it, and compare it with PyTorch;
* learn why compilers take the operator apart, and why this one cannot borrow
  PyTorch's decomposition to do so;
* measure the three strategies side by side.
"""

# sphinx_gallery_requires = ["onnx", "onnxscript", "torch_mlir"]

# %%
# Two LSTMs to compile
# --------------------
#
# We use the shapes from the pull requests that gave torch-mlir its LSTM. The small case
# (`2969 <https://github.com/llvm/torch-mlir/pull/2969>`__) has 15 steps, a batch of 2,
# 4 features and 3 hidden units. The large one
# (`3771 <https://github.com/llvm/torch-mlir/pull/3771>`__) reads its sequence in both
# directions and is given its initial state.

import torch
from torch import nn

from optrail.guide import Dump, Table, quiet, show

quiet()
torch.manual_seed(0)

small = nn.LSTM(4, 3).eval()
large = nn.LSTM(192, 48, bidirectional=True).eval()
state = (torch.randn(2, 32, 48), torch.randn(2, 32, 48))
cases = {
    "small": (small, (torch.randn(15, 2, 4),)),
    "large": (large, (torch.randn(32, 32, 192), state)),
}


def to_onnx(model, args):
    return torch.onnx.export(model, args, dynamo=True, verbose=False).model_proto


protos = {name: to_onnx(*case) for name, case in cases.items()}

# %%
# Import the ONNX node
# --------------------
#
# torch-mlir is built on MLIR, a toolkit for compilers. There, a program is a *module*
# of *operations*. Operations come in families called *dialects*, and the dialect is the
# first part of the name, as in ``torch.aten.tanh`` or ``scf.for``. A *pass* rewrites a
# module, and to *lower* is to rewrite it in a dialect that is closer to the machine.
#
# The importer does none of that yet. It copies the ONNX graph, node for node.

import textwrap
from collections import Counter

from torch_mlir import ir
from torch_mlir.dialects import torch as torch_dialect
from torch_mlir.extras.onnx_importer import ModelInfo, NodeImporter


def import_onnx(proto):
    context = ir.Context()
    torch_dialect.register_dialect(context)
    info = ModelInfo(proto)
    module = info.create_module(context=context)
    NodeImporter.define_function(info.main_graph, module.operation).import_all()
    return module


def inside(parent):
    """Every operation within a module or another operation, in program order."""
    for region in parent.operation.regions:
        for block in region.blocks:
            for child in block.operations:
                yield child.operation
                yield from inside(child)


def name_of(operation):
    if operation.name == "torch.operator":  # It holds the real name as an attribute.
        return operation.attributes["name"].value
    return operation.name


def find(parent, name):
    return [operation for operation in inside(parent) if name_of(operation) == name]


modules = {name: import_onnx(proto) for name, proto in protos.items()}
assert all(len(find(module, "onnx.LSTM")) == 1 for module in modules.values())

(node,) = find(modules["small"], "onnx.LSTM")
text = textwrap.fill(str(node), 80, subsequent_indent="    ", break_long_words=False)
show(Dump(text, title="The imported node", language="mlir"))

# %%
# Names that start with ``%`` are values, and ``%5:3`` means that there are three
# results. The types follow the last colon: the sequence, the ``W``, ``R`` and ``B``
# of :doc:`the ONNX page <1_onnx>`, no sequence lengths, and the two initial states.
# ``torch.operator`` is a placeholder that carries a name and has no meaning of its own.
#
# Convert it to a loop
# --------------------
#
# One pass gives it a meaning, by rewriting each ONNX operator in the ``torch`` dialect,
# whose operations mirror ATen's. We print the result without its types and constants.

import re

from torch_mlir.passmanager import PassManager


def apply(module, *passes):
    """Run passes on a module, in place."""
    pipeline = f"builtin.module({','.join(passes)})"
    PassManager.parse(pipeline, module.context).run(module.operation)


def without_types(operation):
    text = re.sub(r"(?<=\d): !torch\.\w+(<.*?>)?", "", str(operation))  # Of arguments.
    text = re.sub(
        r"(?m) : !torch.*?(?=\)?$)| : \(.*", "", text
    )  # At the ends of lines.
    return "\n".join(line for line in text.splitlines() if ".constant." not in line)


TO_TORCH = "func.func(convert-torch-onnx-to-torch)"
for module in modules.values():
    apply(module, TO_TORCH)
    assert not find(module, "torch.operator") and not find(module, "onnx.LSTM")

(loop,) = find(modules["small"], "torch.prim.Loop")
show(Dump(without_types(loop), title="The LSTM as a loop", language="mlir"))

assert loop.operands[0].owner.attributes["value"].value == 15

# %%
# This is the whole LSTM. The first line says to go round 15 times. The second names
# what each turn receives: the step number ``%arg1``, the output so far ``%arg2``, the
# hidden state ``%arg3`` and the cell state ``%arg4``. Then the body does this:
#
# #. ``select`` picks this step's input.
# #. Four groups of ``linear``, ``linear``, ``add`` and an activation compute the gates,
#    in ONNX's order: input, output, forget (each a ``sigmoid``) and cell (a ``tanh``).
# #. Two ``mul`` and an ``add`` make the new cell state. A ``tanh`` and a ``mul`` make
#    the new hidden state.
# #. ``slice_scatter`` writes the hidden state into its row of the output, and the last
#    line hands the output and both states to the next turn.
#
# Now count the ATen operators in every loop of both cases.


def aten_counts(parent):
    names = (operation.name for operation in inside(parent))
    return Counter(n.removeprefix("torch.") for n in names if ".aten." in n)


(body,) = map(aten_counts, find(modules["small"], "torch.prim.Loop"))
forward, backward = map(aten_counts, find(modules["large"], "torch.prim.Loop"))

rows = [(f"`{name}`", body[name], forward[name], backward[name]) for name in body]
show(Table(["Operator", "Small", "Large, forward", "Large, backward"], rows))

assert body == forward == backward
assert body["aten.linear"] == 8
assert aten_counts(modules["small"])["aten.flip"] == 0
assert aten_counts(modules["large"])["aten.flip"] == 2

# %%
# The body is the same whatever the sizes. It has eight ``linear`` calls, two a gate,
# because the weights are sliced into gates once, ahead of the loop. The large case has
# one loop a direction, and the backward one is an ordinary forward loop: one ``flip``
# reverses its input, and another turns its output back.
#
# Lower it to linalg and scf
# --------------------------
#
# The next passes leave PyTorch's vocabulary behind. ``scf`` is MLIR's dialect for loops
# and branches. ``linalg`` is its dialect for arithmetic on whole tensors.

for module in modules.values():
    apply(
        module,
        "torch-lower-to-backend-contract",
        "torch-backend-to-linalg-on-tensors-backend-pipeline",
    )
    assert not any(operation.name.startswith("torch.") for operation in inside(module))

KINDS = ["scf.for", "linalg.matmul", "linalg.generic"]
rows = [(f"`{k}`", *(len(find(m, k)) for m in modules.values())) for k in KINDS]
show(Table(["Operation", "Small", "Large"], rows))
assert rows[0][1:] == (1, 2) and rows[1][1:] == (8, 16)

sigmoid = find(modules["small"], "math.exp")[0].parent
text = "\n".join(str(operation) for operation in inside(sigmoid))
show(Dump(text, title="Inside one linalg.generic", language="mlir"))

# %%
# Each loop is now an ``scf.for``, and each ``linear`` a ``linalg.matmul``. The rest of
# the arithmetic is ``linalg.generic``, which applies a small formula to every element.
# The one above is ``1 / (1 + exp(-x))``: all that remains of a ``sigmoid``.
#
# Why compilers take it apart
# ---------------------------
#
# A runtime calls kernels that people wrote, and gains from a large operator: one kernel
# can do a whole step without storing what lies in between. A compiler writes its own
# kernels, and gets that gain by *fusion*, which merges neighbouring operations. Try
# MLIR's stock fusion pass, which knows nothing about LSTMs.

for name, module in modules.items():
    before = len(find(find(module, "scf.for")[0], "linalg.generic"))
    apply(module, "func.func(linalg-fuse-elementwise-ops)")
    loop = find(module, "scf.for")[0]
    fused = find(loop, "linalg.generic")
    print(f"{name}: {before} elementwise operations a step, {len(fused)} after fusion")

    _, hidden, cell = find(loop, "scf.yield")[-1].operands  # What the next turn gets.
    assert [operation.result for operation in fused] == [cell, hidden]

# %%
# Two are left, one for the new cell state and one for the new hidden state. A general
# pass has rebuilt nearly what PyTorch's GPU backends keep as a handwritten *fused
# cell*, the subject of :doc:`the next page <3_dispatcher>`.
#
# So the name would buy a compiler little, and cost it much. Every target would need its
# own LSTM, for each option of the operator, and passes that improve matrix products and
# loops could not see inside. Taken apart, the LSTM needs only operations that every
# target must have anyway. Keeping the name pays when there is something to hand it to,
# such as a vendor's tuned LSTM kernel or an accelerator with an LSTM unit.
#
# Run it
# ------
#
# A real deployment would hand the module to a back end that tiles and vectorises it. To
# check the numbers, plain loops will do. These passes give each tensor a place in
# memory (*bufferization*), spell out every loop, and end in the dialect of LLVM, which
# compiles the result in this process.

import ctypes

import numpy as np
from torch.utils._pytree import tree_leaves
from torch_mlir.execution_engine import ExecutionEngine
from torch_mlir.runtime import get_ranked_memref_descriptor

TO_LLVM = [
    # Tensors become buffers, and the caller supplies those for the results.
    "one-shot-bufferize{bufferize-function-boundaries allow-return-allocs-from-loops"
    " function-boundary-type-conversion=identity-layout-map}",
    "buffer-results-to-out-params{modify-public-functions}",
    # Copies become loops too, so that the code needs no support library.
    "func.func(refback-munge-memref-copy)",
    "convert-linalg-to-loops",
    "convert-scf-to-cf",
    "expand-strided-metadata",
    "lower-affine",
    "func.func(math-expand-ops{ops=tanh})",
    "convert-to-llvm",
    "reconcile-unrealized-casts",
]


def execute(module, arrays):
    """Compile the module and call it with its inputs, then its output buffers."""
    (function,) = find(module, "func.func")
    function.attributes["llvm.emit_c_interface"] = ir.UnitAttr.get(module.context)
    name = function.attributes["sym_name"].value
    apply(module, *TO_LLVM)
    descriptors = [get_ranked_memref_descriptor(array) for array in arrays]
    pointers = [ctypes.pointer(ctypes.pointer(d)) for d in descriptors]
    ExecutionEngine(module).invoke(name, *pointers)


rows = []
for name, (model, args) in cases.items():
    expected = [tensor.detach().numpy() for tensor in tree_leaves(model(*args))]
    # NaN fails the comparison wherever the compiled code writes nothing.
    results = [np.full(array.shape, np.nan, np.float32) for array in expected]
    execute(modules[name], [tensor.numpy() for tensor in tree_leaves(args)] + results)

    errors = [np.abs(a - b).max() for a, b in zip(results, expected, strict=True)]
    assert all(error < 1e-5 for error in errors)
    rows.append((name, *(f"{error:.0e}" for error in errors)))

headers = ["Case", "Output", "Hidden state", "Cell state"]
show(Table(headers, rows, title="Largest difference from PyTorch"))

# %%
# All three results of both cases match PyTorch to better than 1e-5.
#
# Why not reuse PyTorch's decomposition?
# --------------------------------------
#
# PyTorch already has a :term:`decomposition` of the LSTM, yet torch-mlir's authors
# wrote this one again, in C++. To see why, use torch-mlir's other entrance, which takes
# a PyTorch model and does apply PyTorch's decompositions.

import logging

from torch_mlir import fx


def import_pytorch(model, args):
    table = torch.export.default_decompositions()
    # The importer would install a log handler for the whole process if it found none.
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        return fx.export_and_import(model, *args, decomposition_table=table)
    finally:
        logging.root.removeHandler(handler)


unrolled = import_pytorch(*cases["small"])
loops = len(find(unrolled, "torch.prim.Loop"))
sigmoids = len(find(unrolled, "torch.aten.sigmoid"))
print(f"{loops} loops, {sigmoids} sigmoids")
assert (loops, sigmoids) == (0, 15 * body["aten.sigmoid"])

# %%
# There is no loop, and each of the three sigmoids appears 15 times. That shows what a
# PyTorch decomposition is: not a rule that rewrites a graph, but a Python function that
# PyTorch *runs* while it records the operators called. Three things follow.
#
# **It runs at the wrong time.** It needs Python, PyTorch and a PyTorch program, and it
# is over before MLIR sees anything. An ONNX file arrives with none of those. It may
# never have been a PyTorch model, and the pass that converts it is C++ that works on
# MLIR operations.
#
# **It gives the wrong result.** Python's ``for`` leaves no trace in the recording, only
# a copy of its body for each turn. A compiler wants the loop itself.
#
# **It describes another operator.** It expects PyTorch's gate order and biases, and has
# no notion of ONNX's peephole weights, clipping or choice of activations.
#
# The three strategies
# --------------------
#
# We now have the small LSTM in three forms, all of them MLIR modules, so one ruler
# measures them all. We count the operations that work on tensors, and the bytes of the
# module in MLIR's binary format, weights included.

import io


def measure(module):
    """A module's tensor operators, counted by name, and its size in bytes."""
    names = Counter(
        name_of(operation).removeprefix("torch.").removeprefix("aten.")
        for operation in inside(module)
        if any("vtensor" in str(result.type) for result in operation.results)
    )
    # Weights, and the packing and unpacking of lists, take no computing.
    del names["onnx.Constant"], names["vtensor.literal"], names["prim.ListUnpack"]
    del names["prim.ListConstruct"]
    apply(module, "strip-debuginfo")  # It holds the paths of source files.
    file = io.BytesIO()
    module.operation.write_bytecode(file)
    return names, file.tell()


LENGTHS = [5, 15, 30]
operators = {"Named operator": {}, "Loop": {}, "Unrolled": {}}
sizes = {strategy: {} for strategy in operators}

for steps in LENGTHS:
    args = (torch.randn(steps, 2, 4),)
    proto = to_onnx(small, args)
    looped = import_onnx(proto)
    apply(looped, TO_TORCH)
    forms = [import_onnx(proto), looped, import_pytorch(small, args)]
    for strategy, module in zip(operators, forms, strict=True):
        operators[strategy][steps], sizes[strategy][steps] = measure(module)

rows = []
for strategy, by_length in operators.items():
    names = sorted(by_length[5])
    assert all(sorted(counts) == names for counts in by_length.values())
    rows.append((strategy, len(names), ", ".join(f"`{name}`" for name in names)))
show(Table(["Strategy", "Count", "Operators"], rows, title="What a target must have"))

assert rows[0][1] < min(rows[1][1], rows[2][1])
assert "onnx.LSTM" in operators["Named operator"][5]
assert "prim.Loop" in operators["Loop"][5]

# %%
# The named operator has the shortest list, but one entry of it is an entire LSTM. The
# other two lists hold only small, general operators, and the loop also asks the target
# for control flow. No list depends on the length. The sizes are another matter.

import matplotlib.pyplot as plt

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

# %%
# For the named operator and the loop, the length is only a number in the module. The
# unrolled form grows in a straight line. Bytes in other formats differ, but a ``.pte``
# file grows in the same way, for the same reason.
#
# What to remember
# ----------------
#
# * **Keep the name** when the target has a kernel for it. The program is smallest, and
#   each runtime must implement the whole operator.
# * **Make a loop** when the target is a compiler. The size is fixed, the operators are
#   ordinary ones, and fusion merges what decomposition split.
# * **Unroll** when the target should need neither an LSTM kernel nor control flow. That
#   is what ExecuTorch gets by default, and the program grows with every step.
#
# :doc:`The next page <3_dispatcher>` shows which of these PyTorch itself does when you
# simply call the model.
