"""
Why compilers take the LSTM apart
=================================

**A compiler loses nothing by splitting an LSTM, because it can fuse the pieces again.**
One general pass merges the gate arithmetic of a step into two operations, and the
target needs no LSTM kernel.

You will lower :doc:`torch-mlir's loop <2_torch_mlir>`, fuse it, compile it to machine
code and compare it with PyTorch.
"""

# sphinx_gallery_requires = ["onnx", "onnxscript", "torch_mlir"]
# sphinx_gallery_thumbnail_flow = ["a loop", "fusion", "machine code"]

# %%
# Two LSTMs as loops
# ------------------
#
# The small one is the last page's. The large one has the shapes of a later
# `pull request <https://github.com/llvm/torch-mlir/pull/3771>`__: it reads its sequence
# in both directions and is given its initial state.

import torch
from torch_mlir import ir
from torch_mlir.dialects import torch as torch_dialect
from torch_mlir.extras.onnx_importer import ModelInfo, NodeImporter
from torch_mlir.passmanager import PassManager

from optrail.guide import quiet

quiet()
torch.manual_seed(0)


def apply(module, *passes):
    """Run passes on a module, in place."""
    pipeline = f"builtin.module({','.join(passes)})"
    PassManager.parse(pipeline, module.context).run(module.operation)


def as_loop(model, args):
    program = torch.onnx.export(model.eval(), args, dynamo=True, verbose=False)
    info = ModelInfo(program.model_proto)
    torch_dialect.register_dialect(context := ir.Context())
    module = info.create_module(context=context)
    NodeImporter.define_function(info.main_graph, module.operation).import_all()
    # sphinx_gallery_start_ignore
    assert str(module).count('"onnx.LSTM"') == 1
    # sphinx_gallery_end_ignore
    apply(module, "func.func(convert-torch-onnx-to-torch)")
    return module


state = torch.randn(2, 32, 48), torch.randn(2, 32, 48)
cases = {
    "small": (torch.nn.LSTM(4, 3), (torch.randn(15, 2, 4),)),
    "large": (
        torch.nn.LSTM(192, 48, bidirectional=True),
        (torch.randn(32, 32, 192), state),
    ),
}
modules = {name: as_loop(*case) for name, case in cases.items()}

# sphinx_gallery_start_ignore
from collections import Counter

from optrail.guide import Dump, Table, show


def inside(parent):
    """Every operation within a module or another operation, in program order."""
    for region in parent.operation.regions:
        for block in region.blocks:
            for child in block.operations:
                yield child.operation
                yield from inside(child)


def find(parent, name):
    return [operation for operation in inside(parent) if operation.name == name]


def aten_counts(parent):
    names = (operation.name for operation in inside(parent))
    return Counter(n.removeprefix("torch.aten.") for n in names if ".aten." in n)


(body,) = map(aten_counts, find(modules["small"], "torch.prim.Loop"))
forward, backward = map(aten_counts, find(modules["large"], "torch.prim.Loop"))
rows = [(f"`{name}`", body[name], forward[name], backward[name]) for name in body]
headers = ["Operator", "Small", "Large, forward", "Large, backward"]
show(Table(headers, rows, title="Calls in each loop's body"))

assert not any(find(module, "torch.operator") for module in modules.values())
assert body == forward == backward
assert [aten_counts(module)["flip"] for module in modules.values()] == [0, 2]
# sphinx_gallery_end_ignore

# %%
# The body is the same whatever the sizes. The large case has one loop a direction, and
# the backward one is an ordinary forward loop: one ``flip`` reverses its input, and
# another turns its output back.
#
# Lower them
# ----------
#
# The next passes leave PyTorch's vocabulary behind. ``scf`` is MLIR's dialect for loops
# and branches. ``linalg`` is its dialect for arithmetic on whole tensors.

for module in modules.values():
    apply(
        module,
        "torch-lower-to-backend-contract",
        "torch-backend-to-linalg-on-tensors-backend-pipeline",
    )

# sphinx_gallery_start_ignore
for module in modules.values():
    assert not any(operation.name.startswith("torch.") for operation in inside(module))

KINDS = ["scf.for", "linalg.matmul", "linalg.generic"]
rows = [(f"`{k}`", *(len(find(m, k)) for m in modules.values())) for k in KINDS]
show(Table(["Operation", "Small", "Large"], rows))
assert rows[0][1:] == (1, 2) and rows[1][1:] == (8, 16)

sigmoid = find(modules["small"], "math.exp")[0].parent
text = "\n".join(str(operation) for operation in inside(sigmoid))
show(Dump(text, title="Inside one linalg.generic", language="mlir"))
# sphinx_gallery_end_ignore

# %%
# Each loop is now an ``scf.for``, and each ``linear`` a ``linalg.matmul``. The rest of
# the arithmetic is ``linalg.generic``, which applies a small formula to every element.
# The one above is ``1 / (1 + exp(-x))``: all that remains of a ``sigmoid``.
#
# Fuse them
# ---------
#
# A runtime calls kernels that people wrote, and gains from a large operator: one kernel
# can do a whole step without storing what lies in between. A compiler writes its own
# kernels, and gets that gain by *fusion*, which merges neighbouring operations. Try
# MLIR's stock fusion pass, which knows nothing about LSTMs.


# sphinx_gallery_start_ignore
def elementwise(module):
    return find(find(module, "scf.for")[0], "linalg.generic")


before = {name: len(elementwise(module)) for name, module in modules.items()}
# sphinx_gallery_end_ignore
for module in modules.values():
    apply(module, "func.func(linalg-fuse-elementwise-ops)")

# sphinx_gallery_start_ignore
rows = [(name, before[name], len(elementwise(m))) for name, m in modules.items()]
show(Table(["Case", "Before", "After"], rows, title="Elementwise operations a step"))

for module in modules.values():
    # What the next turn gets.
    _, hidden, cell = find(find(module, "scf.for")[0], "scf.yield")[-1].operands
    assert [operation.result for operation in elementwise(module)] == [cell, hidden]
# sphinx_gallery_end_ignore

# %%
# Two are left, one for the new cell state and one for the new hidden state. A general
# pass has rebuilt nearly what PyTorch's GPU backends keep as a handwritten
# :doc:`fused cell <3_dispatcher>`.
#
# So the name would buy a compiler little, and cost it much. Every target would need its
# own LSTM, for each option of the operator, and passes that improve matrix products and
# loops could not see inside. Taken apart, the LSTM needs only operations that every
# target must have anyway. Keeping the name pays when there is something to hand it to,
# such as a vendor's tuned LSTM kernel or an accelerator with an LSTM unit.
#
# Run them
# --------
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
    (function,) = module.body.operations
    function.attributes["llvm.emit_c_interface"] = ir.UnitAttr.get(module.context)
    name = function.attributes["sym_name"].value
    apply(module, *TO_LLVM)
    descriptors = [get_ranked_memref_descriptor(array) for array in arrays]
    pointers = [ctypes.pointer(ctypes.pointer(d)) for d in descriptors]
    ExecutionEngine(module).invoke(name, *pointers)


for name, (model, args) in cases.items():
    expected = [tensor.detach().numpy() for tensor in tree_leaves(model(*args))]
    # NaN shows wherever the compiled code writes nothing.
    results = [np.full(array.shape, np.nan, np.float32) for array in expected]
    execute(modules[name], [tensor.numpy() for tensor in tree_leaves(args)] + results)
    y, h, c = (np.abs(a - b).max() for a, b in zip(results, expected, strict=True))
    print(f"{name}: y differs by {y:.0e}, h by {h:.0e}, c by {c:.0e}")
    # sphinx_gallery_start_ignore
    assert all(error < 1e-5 for error in (y, h, c))
    # sphinx_gallery_end_ignore

# %%
# In both cases the output and both final states match PyTorch to better than 1e-5.
