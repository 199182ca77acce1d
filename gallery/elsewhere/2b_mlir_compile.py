"""
Why compilers take the LSTM apart
=================================

The compiler front end torch-mlir :doc:`rewrites an LSTM as a loop <2_torch_mlir>` of
many small operations. That looks wasteful, because each operation stores its result for
the next one to read. This page compiles such a loop with the MLIR toolkit, and runs it.

**A compiler can afford to split an LSTM, because it can merge the pieces again.** If
the compiler kept the LSTM whole, someone would have to write an LSTM :term:`kernel` for
every processor and every option of the layer. The compiler's optimisations could not
work inside that kernel either. Keeping the LSTM whole is worthwhile only when the
hardware already has a hand-tuned LSTM kernel, or an accelerator that runs LSTMs.
"""

# sphinx_gallery_requires = ["onnx", "onnxscript", "torch_mlir"]
# sphinx_gallery_thumbnail_flow = ["a loop", "fusion", "machine code"]

# %%
# .. _two-lstms-as-loops:
# .. _lower-them:
#
# Lower two LSTMs to loops
# ------------------------
#
# To *lower* a program is to rewrite it with operations that are closer to the
# machine's. We lower two LSTMs. The small one is from
# :doc:`the previous page <2_torch_mlir>`, and has 3 hidden units. The large one comes
# from a later torch-mlir
# `pull request <https://github.com/llvm/torch-mlir/pull/3771>`__. It has 48 hidden
# units, reads its sequence in both directions, and takes its initial state as an input.
#
# The function ``lowered`` exports a model to ONNX, imports the file into MLIR, and
# applies a series of rewrites, which MLIR calls *passes*. They turn the LSTM into a
# loop, and then replace PyTorch's operators with MLIR's own: ``scf.for`` for a loop,
# and the ``linalg`` operations for tensor arithmetic.

import torch
from torch_mlir import ir
from torch_mlir.dialects import torch as torch_dialect
from torch_mlir.extras.onnx_importer import ModelInfo, NodeImporter
from torch_mlir.passmanager import PassManager

from optrail.guide import quiet

quiet()
torch.manual_seed(0)


def apply(module, *passes):
    pipeline = f"builtin.module({','.join(passes)})"
    PassManager.parse(pipeline, module.context).run(module.operation)


def lowered(model, args):
    program = torch.onnx.export(model.eval(), args, dynamo=True, verbose=False)
    info = ModelInfo(program.model_proto)
    torch_dialect.register_dialect(context := ir.Context())
    module = info.create_module(context=context)
    NodeImporter.define_function(info.main_graph, module.operation).import_all()
    # sphinx_gallery_start_ignore
    assert str(module).count('"onnx.LSTM"') == 1
    # sphinx_gallery_end_ignore
    apply(module, "func.func(convert-torch-onnx-to-torch)")
    # sphinx_gallery_start_ignore
    assert str(module).count("aten.flip") == 2 * model.bidirectional
    # sphinx_gallery_end_ignore
    apply(module, "torch-lower-to-backend-contract")
    apply(module, "torch-backend-to-linalg-on-tensors-backend-pipeline")
    return module


def find(parent, name):
    """The operations of that name inside a module or another operation."""
    found = []
    for region in parent.operation.regions:
        for child in (each for block in region.blocks for each in block.operations):
            found += [child] * (child.operation.name == name) + find(child, name)
    return found


small, large = torch.nn.LSTM(4, 3), torch.nn.LSTM(192, 48, bidirectional=True)
state = tuple(torch.randn(2, 32, large.hidden_size) for _ in "hc")
cases = {
    "small": (small, (torch.randn(15, 2, small.input_size),)),
    "large": (large, (torch.randn(32, 32, large.input_size), state)),
}
modules = {name: lowered(*case) for name, case in cases.items()}
for name, module in modules.items():
    counts = [len(find(module, kind)) for kind in ("scf.for", "linalg.matmul")]
    print(f"{name}: {counts[0]} scf.for, {counts[1]} linalg.matmul")
    # sphinx_gallery_start_ignore
    assert counts == {"small": [1, 8], "large": [2, 16]}[name]
    assert "= torch." not in str(module)
    # sphinx_gallery_end_ignore

# %%
# Each direction of an LSTM became one loop, and the backward direction's loop runs on a
# reversed copy of the input. Each loop has 8 matrix products, because each of the 4
# :term:`gates <gate>` multiplies both the input and the hidden state. The rest of the
# arithmetic is *elementwise*: it uses ``linalg.generic``, an operation that applies a
# formula to every element of a tensor.
#
# .. _fuse-them:
#
# Fuse the elementwise operations
# -------------------------------
#
# *Fusion* merges neighbouring operations into one, so that the results between them are
# never stored in memory. We use MLIR's standard fusion pass, which knows nothing about
# LSTMs, and count the elementwise operations in one :term:`time step` before and after.

for name, module in modules.items():
    before = len(find(find(module, "scf.for")[0], "linalg.generic"))
    apply(module, "func.func(linalg-fuse-elementwise-ops)")
    after = find(find(module, "scf.for")[0], "linalg.generic")
    print(f"{name}: {before} elementwise operations a step become {len(after)}")
    # sphinx_gallery_start_ignore
    _, hidden, cell = find(find(module, "scf.for")[0], "scf.yield")[-1].operands
    assert [operation.result for operation in after] == [cell, hidden]
    # sphinx_gallery_end_ignore

# %%
# Only two elementwise operations are left. One computes the new cell state, and the
# other computes the new hidden state. A general-purpose pass has nearly reproduced the
# :doc:`fused cell <3_dispatcher>`, the single hand-written kernel that does this
# arithmetic in PyTorch's GPU backends.
#
# .. _run-them:
#
# Run the compiled code
# ---------------------
#
# Finally, we check that the fused programs still compute an LSTM. A production compiler
# would now optimise the loops for the processor's caches and vector instructions. We
# only want to check the numbers, so we turn every operation into plain loops, and have
# LLVM compile those to machine code inside this Python process.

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
    "convert-linalg-to-loops,convert-scf-to-cf,expand-strided-metadata,lower-affine",
    "func.func(math-expand-ops{ops=tanh})",
    "convert-to-llvm,reconcile-unrealized-casts",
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
# For both LSTMs, the output sequence ``y``, the final hidden state ``h`` and the final
# cell state ``c`` all differ from PyTorch's by less than 1e-5.
