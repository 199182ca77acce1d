"""
Why not reuse PyTorch's decomposition?
======================================

**A PyTorch decomposition is a Python function, and recording it unrolls its loop.** So
although PyTorch can take an LSTM apart, torch-mlir's authors wrote
:doc:`their loop <2_torch_mlir>` again, in C++.

You will give torch-mlir PyTorch's :term:`decomposition`, and see what comes out.
"""

# sphinx_gallery_requires = ["torch_mlir"]
# sphinx_gallery_thumbnail_flow = ["a Python loop", "15 copies"]

# %%
# Try it
# ------
#
# Beside its ONNX importer, torch-mlir has another entrance, which takes a PyTorch model
# and does apply PyTorch's decompositions.

import torch
from torch_mlir import fx

from optrail.guide import quiet

quiet()
# sphinx_gallery_start_ignore
import logging

# The importer would install a log handler for the whole process if it found none.
logging.root.addHandler(handler := logging.NullHandler())
# sphinx_gallery_end_ignore
model, x = torch.nn.LSTM(4, 3).eval(), torch.randn(15, 2, 4)  # 15 steps
table = torch.export.default_decompositions()
text = str(fx.export_and_import(model, x, decomposition_table=table))

loops, sigmoids = text.count("torch.prim.Loop"), text.count("torch.aten.sigmoid")
print(f"{loops} loops, {sigmoids} sigmoids")

# sphinx_gallery_start_ignore
logging.root.removeHandler(handler)
assert (loops, sigmoids) == (0, 15 * 3)
# sphinx_gallery_end_ignore

# %%
# There is no loop, and each of the three sigmoids appears 15 times. That shows what a
# PyTorch decomposition is: not a rule that rewrites a graph, but a Python function that
# PyTorch *runs* while it records the operators called.
#
# Three reasons
# -------------
#
# **It runs at the wrong time.** It needs Python, PyTorch and a PyTorch program, and it
# is over before MLIR sees anything. An ONNX file arrives with none of those. It may
# never have been a PyTorch model, and the pass that converts it is C++ that works on
# MLIR operations.
#
# **It gives the wrong result.** Python's ``for`` leaves no trace in the recording, only
# a copy of its body for each turn. A compiler wants the loop itself.
#
# **It describes another operator.** It expects PyTorch's
# :doc:`gate order and biases <1b_onnx_gates>`, and has no notion of ONNX's peephole
# weights, clipping or choice of activations.
