"""
A compiler makes the LSTM a loop
================================

Should a compiler keep an LSTM as one :term:`operator`? This page looks at what
torch-mlir does. torch-mlir is a compiler front end: it reads PyTorch and ONNX models,
and translates them for compilers that are built on the MLIR toolkit. You need no
knowledge of MLIR.

**A compiler should take an LSTM apart, but keep its loop.** That is the second of three
ways to hand an LSTM to the hardware or runtime that will run it, the *target*:

* **Keep one named operator**, as :doc:`ONNX <1_onnx>` does. Every target must then have
  a :term:`kernel` that implements the whole LSTM.
* **Make a loop** whose body computes one :term:`time step`, as torch-mlir does. The
  body uses only ordinary operators, and the program has the same size for any sequence
  length.
* **Unroll the loop** into one copy of its body for each time step, as ExecuTorch does
  by default. The target need not support loops, but :term:`unrolling` makes the program
  grow with the sequence length.
"""

# sphinx_gallery_requires = ["onnx", "onnxscript", "onnxruntime", "torch_mlir"]
# sphinx_gallery_thumbnail_flow = ["ONNX LSTM", "a loop"]

# %%
# .. _two-lstms-to-compile:
# .. _import-the-onnx-node:
#
# Convert it to a loop
# --------------------
#
# In MLIR, a program is called a *module*, each line of it is an *operation*, and a
# *pass* is a step that rewrites the module. torch-mlir's importer first copies an ONNX
# graph into a module, with one operation for each ONNX node. The pass
# ``convert-torch-onnx-to-torch`` then rewrites each of those with PyTorch's
# :term:`ATen` operators.
#
# Our LSTM has 4 input features and 3 hidden units, and reads a batch of 2 sequences of
# 15 time steps. Those sizes come from the
# `pull request <https://github.com/llvm/torch-mlir/pull/2969>`__ that added the LSTM to
# torch-mlir. We also export it with 30 time steps, for a comparison further down. The
# code prints the loop that the pass makes, without its type annotations.

import re

import torch
from torch_mlir import ir
from torch_mlir.dialects import torch as torch_dialect
from torch_mlir.extras.onnx_importer import ModelInfo, NodeImporter
from torch_mlir.passmanager import PassManager

from optrail.guide import Table, must_fail, quiet, show

quiet()
torch.manual_seed(0)
model = torch.nn.LSTM(4, 3).eval()
inputs = {steps: torch.randn(steps, 2, model.input_size) for steps in (15, 30)}
files = {
    steps: torch.onnx.export(model, (x,), dynamo=True, verbose=False).model_proto
    for steps, x in inputs.items()
}


def imported(file, passes="canonicalize"):
    info, context = ModelInfo(file), ir.Context()
    torch_dialect.register_dialect(context)
    module = info.create_module(context=context)
    NodeImporter.define_function(info.main_graph, module.operation).import_all()
    PassManager.parse(f"builtin.module({passes})", context).run(module.operation)
    return str(module)


def as_loop(file):
    return imported(file, "func.func(convert-torch-onnx-to-torch),canonicalize")


loop = re.search(r"%\S+ = torch.prim.Loop.*?condition.*?}", as_loop(files[15]), re.S)[0]
loop = re.sub(r"(?<=\d): !torch\.\w+(<.*?>)?", "", loop)  # Leave out the types.
print(re.sub(r"(?m)^    | : !torch.*?(?=\)?$)", "", loop))

# sphinx_gallery_start_ignore
assert imported(files[15]).count('"onnx.LSTM"') == 1
assert "torch.operator" not in as_loop(files[15]) and "Loop %int15," in loop
assert re.findall(r"aten\.(sigmoid|tanh)", loop) == ["sigmoid"] * 3 + ["tanh"] * 2
assert loop.count("aten.linear") == 8
# sphinx_gallery_end_ignore

# %%
# Names that start with ``%`` are values. The first line says that the loop runs 15
# times. The second line names the body's four arguments: the number of the time step,
# the output sequence so far, the hidden state and the cell state.
#
# In the body, ``select`` takes this time step's input from the sequence. The weights
# were cut into one block for each :term:`gate` before the loop, so each gate has two
# ``linear`` operations of its own: one for the input, and one for the hidden state. At
# the end, ``slice_scatter`` writes the new hidden state into the output sequence.
#
# .. _why-not-reuse-pytorch-s-decomposition:
#
# Why not reuse PyTorch's decomposition?
# --------------------------------------
#
# PyTorch already has a :term:`decomposition` that rewrites an LSTM as simpler
# operators. Yet torch-mlir's authors wrote the loop above from scratch, in C++.
# PyTorch's decomposition does not suit an ONNX importer, for three reasons:
#
# - It is a Python function, which PyTorch runs while it records the operators used. An
#   ONNX file is compiled without Python or PyTorch.
# - It expects PyTorch's weights, and ONNX stores
#   :doc:`the gates in another order <1b_onnx_gates>`.
# - It loops with Python's ``for``. Recording a ``for`` loop gives one copy of its body
#   for each time step, and no loop.
#
# You can see that unrolling in torch-mlir's other importer, which reads PyTorch models
# and does use PyTorch's decompositions. The table compares the three forms of our LSTM.
# *Operators* counts the different operators in the program, and *Calls* counts the
# lines that use them.

import logging

from torch_mlir import fx


def unrolled(x):
    # Without a log handler, the importer would install its own for the whole process.
    logging.root.addHandler(handler := logging.NullHandler())
    table = torch.export.default_decompositions()
    module = fx.export_and_import(model, x, decomposition_table=table)
    logging.root.removeHandler(handler)
    return str(module)


forms = {
    "Named": [imported(file) for file in files.values()],
    "Loop": [as_loop(file) for file in files.values()],
    "Unrolled": [unrolled(x) for x in inputs.values()],
}
CALL = r'= torch\.(?:aten\.|operator "(?!onnx.Constant))([\w.]+)'
rows = []
for name, modules in forms.items():
    short, long = (re.findall(CALL, module) for module in modules)
    rows.append((name, len(set(short)), len(short), len(long)))
show(Table(["Form", "Operators", "Calls, 15 steps", "Calls, 30 steps"], rows))

# sphinx_gallery_start_ignore
named, looped, copied = rows
assert named[2] == named[3] and looped[2] == looped[3] and copied[3] > 1.9 * copied[2]
assert named[1] < min(looped[1], copied[1])
assert "prim.Loop" not in forms["Unrolled"][0]
assert forms["Unrolled"][0].count("aten.sigmoid") == 15 * 3
# sphinx_gallery_end_ignore

# %%
# .. _the-three-strategies:
#
# Doubling the sequence length nearly doubles the unrolled program, and does not change
# the size of the named form or of the loop. The named form needs the fewest operators,
# but one of those operators is an entire LSTM.
#
# What the loop leaves out
# ------------------------
#
# A compiler that rewrites an operator has to handle all of that operator's options, and
# ONNX's ``LSTM`` has options that ``nn.LSTM`` lacks. The code below adds two of them to
# our file. torch-mlir **refuses** ``clip``, which limits the size of the gates' sums.
# The second option is peephole weights, which let the gates read the cell state.
# torch-mlir **silently drops** those: it makes the same loop as without them, so the
# compiled model would give wrong outputs.

import copy

from onnx import helper, numpy_helper

clipped, peeping = copy.deepcopy(files[15]), copy.deepcopy(files[15])
at = [node.op_type for node in clipped.graph.node].index("LSTM")

clipped.graph.node[at].attribute.append(helper.make_attribute("clip", 0.5))
with must_fail("failed to legalize operation 'torch.operator'"):
    as_loop(clipped)

weights = torch.ones(1, 3 * model.hidden_size).numpy()
peeping.graph.initializer.append(numpy_helper.from_array(weights, "P"))
peeping.graph.node[at].input.append("P")
print("With peepholes, the same loop:", as_loop(peeping) == as_loop(files[15]))

# sphinx_gallery_start_ignore
import onnxruntime

assert as_loop(peeping) == as_loop(files[15])
sessions = [
    onnxruntime.InferenceSession(f.SerializeToString()) for f in (peeping, files[15])
]
a, b = (session.run(None, {"input": inputs[15].numpy()})[0] for session in sessions)
assert abs(a - b).max() > 0.01, "in ONNX Runtime, peepholes do change the result"
# sphinx_gallery_end_ignore

# %%
# .. _lower-it-to-linalg-and-scf:
# .. _why-compilers-take-it-apart:
# .. _run-it:
#
# The next page compiles the loop to machine code, and shows
# :doc:`what a compiler gains <2b_mlir_compile>` by taking the LSTM apart.
