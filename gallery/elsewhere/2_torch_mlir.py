"""
torch-mlir makes the LSTM a loop
================================

:doc:`ONNX <1_onnx>` keeps an LSTM whole and ExecuTorch unrolls it. torch-mlir, a
compiler front end for PyTorch and ONNX models, takes a third way: **it writes one step
in ATen operators and puts a loop around it.**

You will import an ONNX ``LSTM`` node and watch it become that loop.
"""

# sphinx_gallery_requires = ["onnx", "onnxscript", "torch_mlir"]
# sphinx_gallery_thumbnail_flow = ["ONNX LSTM", "a loop"]

# %%
# .. _two-lstms-to-compile:
#
# Import the ONNX node
# --------------------
#
# torch-mlir is built on MLIR, a toolkit for compilers. There, a program is a *module*
# of *operations*. Operations come in families called *dialects*, and the dialect is the
# first part of the name, as in ``torch.aten.tanh`` or ``scf.for``. A *pass* rewrites a
# module, and to *lower* is to rewrite it in a dialect that is closer to the machine.
#
# The importer does none of that yet. It copies the ONNX graph, node for node. Our LSTM
# has the shapes of the
# `pull request <https://github.com/llvm/torch-mlir/pull/2969>`__ that gave torch-mlir
# the operator: 15 steps, a batch of 2, 4 features and 3 hidden units.

import torch
from torch_mlir import ir
from torch_mlir.dialects import torch as torch_dialect
from torch_mlir.extras.onnx_importer import ModelInfo, NodeImporter

from optrail.guide import quiet

quiet()
torch.manual_seed(0)
model, x = torch.nn.LSTM(4, 3).eval(), torch.randn(15, 2, 4)
info = ModelInfo(torch.onnx.export(model, (x,), dynamo=True, verbose=False).model_proto)

context = ir.Context()
torch_dialect.register_dialect(context)
module = info.create_module(context=context)
NodeImporter.define_function(info.main_graph, module.operation).import_all()

# sphinx_gallery_start_ignore
import re
import textwrap

from optrail.guide import Dump, show

(line,) = (line for line in str(module).splitlines() if '"onnx.LSTM"' in line)
text = textwrap.fill(line.strip(), 80, subsequent_indent="    ", break_long_words=False)
show(Dump(text, title="The imported node, from print(module)", language="mlir"))
assert text.startswith('%5:3 = torch.operator "onnx.LSTM"')
# sphinx_gallery_end_ignore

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
# whose operations mirror ATen's.

from torch_mlir.passmanager import PassManager

pipeline = "builtin.module(func.func(convert-torch-onnx-to-torch))"
PassManager.parse(pipeline, context).run(module.operation)

# sphinx_gallery_start_ignore
assert "torch.operator" not in str(module) and "onnx.LSTM" not in str(module)
(function,) = module.body.operations
operations = function.regions[0].blocks[0].operations
(loop,) = (each for each in operations if each.operation.name == "torch.prim.Loop")

text = re.sub(r"(?<=\d): !torch\.\w+(<.*?>)?", "", str(loop))  # Arguments' types.
text = re.sub(r"(?m) : !torch.*?(?=\)?$)| : \(.*", "", text)  # Those that end lines.
text = "\n".join(line for line in text.splitlines() if ".constant." not in line)
show(Dump(text, title="The loop, without its types and constants", language="mlir"))

assert loop.operands[0].owner.attributes["value"].value == 15
activations = re.findall(r"aten\.(sigmoid|tanh)", text)
assert activations == ["sigmoid"] * 3 + ["tanh"] * 2
assert text.count("aten.linear") == 8
# sphinx_gallery_end_ignore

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
# There are eight ``linear`` calls, two a gate, because the weights are sliced into
# gates once, ahead of the loop.
#
# What to remember
# ----------------
#
# A loop has a fixed size, and holds only ordinary operators. Three questions follow.
#
# .. _lower-it-to-linalg-and-scf:
# .. _why-compilers-take-it-apart:
# .. _run-it:
#
# What does a compiler gain by taking the LSTM apart? See :doc:`2b_mlir_compile`.
#
# .. _why-not-reuse-pytorch-s-decomposition:
#
# PyTorch can take it apart already: :doc:`2c_mlir_decomposition`
#
# .. _the-three-strategies:
#
# Which of the three ways is best? See :doc:`2d_three_strategies`.
