"""
What ``nn.LSTM`` really calls
=============================

What code runs when you call an ``nn.LSTM`` in ordinary, :term:`eager` PyTorch, with no
export? This page asks PyTorch which kernels it has, and then traces an LSTM on the CPU.

**PyTorch has no single LSTM kernel.** Each time the layer runs, PyTorch chooses one of
three routes, depending on the device, the dtype and the layer's options:

- A library, such as oneDNN or cuDNN, runs the whole layer with its own :term:`kernel`.
- PyTorch loops over the :term:`time steps <time step>`, and does each one's gate
  arithmetic with a single kernel, the :doc:`fused cell <3_dispatcher>`.
- PyTorch loops over the time steps, and uses only plain :term:`operators <operator>`,
  such as ``addmm`` and ``sigmoid``.
"""

# sphinx_gallery_thumbnail_flow = ["nn.LSTM", "one of 3 routes"]

# %%
# How a call finds its kernel
# ---------------------------
#
# PyTorch's :term:`dispatcher` keeps a table of kernels, with a row for each operator
# and a column for each *dispatch key*. Some keys are devices, such as ``CPU``. Other
# keys are steps that come before the device. For example, ``Autograd`` records the
# operator so that gradients can be computed later. The key
# ``CompositeImplicitAutograd`` holds an implementation that serves every device,
# because it only calls other operators.
#
# Here is a corner of that table. It shows which of those three keys has a kernel for
# each of four operators.

import torch

from optrail.guide import Table, show

has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
KEYS = ["CompositeImplicitAutograd", "Autograd", "CPU"]
NAMES = ["addmm", "lstm.input", "_thnn_fused_lstm_cell", "_thnn_fused_gru_cell"]
rows = [[f"`{n}`", *(has_kernel(f"aten::{n}", key) for key in KEYS)] for n in NAMES]
show(Table(["Operator", "Composite", "Autograd", "CPU"], rows))

# sphinx_gallery_start_ignore
assert rows[0][1:] == [False, True, True] and rows[1][1:] == [True, False, False]
assert rows[2][1:] == rows[3][1:] == [False, True, False]
# sphinx_gallery_end_ignore

# %%
# ``addmm``, a matrix product plus a bias, is an ordinary operator with a CPU kernel.
# ``lstm.input``, which ``nn.LSTM`` calls, has no CPU kernel. It is a
# :term:`composite operator`: a C++ function that chooses a route, and calls other
# operators.
#
# The two fused cells have no CPU kernel either. They exist for GPUs, where starting
# each kernel takes time, so that one larger kernel is faster than many small ones.
#
# Trace the calls
# ---------------
#
# To see which route an LSTM takes, we count the operators that it calls. A
# ``TorchDispatchMode`` lets Python code see each operator after autograd has handled
# it, and before the device's kernel runs. We trace an LSTM over five time steps, under
# five different conditions. In the table, *Work done by* names the operator that shows
# the route, and *All calls* counts every operator call in the trace.

import contextlib
import warnings
from collections import Counter

from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode


class Trace(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.calls[operator.overloadpacket.__name__] += 1
        return operator(*args, **(kwargs or {}))


def trace(lstm, setting=None):
    x = torch.ones(5, 1, lstm.input_size, dtype=lstm.weight_ih_l0.dtype)
    with torch.no_grad(), setting or contextlib.nullcontext(), Trace() as recorder:
        recorder.calls = Counter()
        lstm(x)
    return recorder.calls


lstm = nn.LSTM(1, 3)
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "LSTM with projections is not supported")
    traces = {
        "Default": trace(lstm),
        "oneDNN off": trace(lstm, torch.backends.mkldnn.flags(False, allow_tf32=None)),
        "float64": trace(nn.LSTM(1, 3).double()),
        "`proj_size=2`": trace(nn.LSTM(1, 3, proj_size=2)),
        "Inference mode": trace(lstm, torch.inference_mode()),
    }

ROUTES = ["lstm", "mkldnn_rnn_layer", "_thnn_fused_lstm_cell", "addmm"]
rows = [(s, f"`{r}`", c.total()) for s, c in traces.items() for r in ROUTES if c[r]]
show(Table(["On the CPU", "Work done by", "All calls"], rows))

# sphinx_gallery_start_ignore
first = "`mkldnn_rnn_layer`" if torch.backends.mkldnn.is_available() else "`addmm`"
assert [row[1] for row in rows] == [first, *["`addmm`"] * 3, "`lstm`"]
assert (traces["oneDNN off"]["addmm"], traces["oneDNN off"]["sigmoid_"]) == (6, 15)
# sphinx_gallery_end_ignore

# %%
# - **By default**, one operator, ``mkldnn_rnn_layer``, hands the whole layer to the
#   oneDNN library, which was formerly named MKL-DNN. Some builds of PyTorch lack that
#   library.
# - **With oneDNN off, with float64, or with a projection**, PyTorch loops over the time
#   steps in C++, because oneDNN's LSTM is not used for float64 or for ``proj_size``.
#   One ``addmm`` multiplies the inputs of all five time steps by their weights. Then
#   each time step has one more ``addmm``, for its hidden state.
# - **In inference mode**, the trace shows ``lstm`` itself, but that is not another
#   route. A composite operator is normally replaced with its parts at the autograd
#   step, before our trace sees it. Inference mode skips autograd, so the replacement
#   happens after the trace has seen ``lstm``.
#
# None of these conditions calls the fused cell, because PyTorch never uses it on the
# CPU. The choice is made in ``aten/src/ATen/native/RNN.cpp``. That code calls the fused
# cell on CUDA, on Intel's XPU and on devices that other packages add, unless a library
# such as cuDNN runs the whole layer.
