"""
What ``nn.LSTM`` really calls
=============================

**In eager PyTorch, an LSTM is not one kernel.** At every call it chooses among a
library's kernel, a fused cell and a loop of plain operators, by device, data type and
options.

You will trace those calls, and see them change with the settings.
"""

# sphinx_gallery_thumbnail_flow = ["nn.LSTM", "one of 3 routes"]

# %%
# How a call finds its kernel
# ---------------------------
#
# An operator is a name and a signature. A kernel is code that computes it. PyTorch's
# :term:`dispatcher` joins the two at every call: it keeps a table with a row for each
# operator and a column for each *dispatch key*, and the arguments decide which columns
# it consults. Some keys are devices, such as ``CPU`` and ``CUDA``. Others are layers
# that a call passes through first, such as ``Autograd``, which records it for the
# backward pass. Here is a corner of that table.

# sphinx_gallery_start_ignore
import torch

from optrail.guide import Table, show

has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
KEYS = ["CompositeImplicitAutograd", "Autograd", "CPU"]
table = {
    name: [has_kernel(f"aten::{name}", key) for key in KEYS]
    for name in ["addmm", "lstm.input", "_thnn_fused_lstm_cell", "_thnn_fused_gru_cell"]
}
rows = [(f"`{name}`", *kernels) for name, kernels in table.items()]
show(Table(["Operator", "Composite", "Autograd", "CPU"], rows))

assert table["addmm"] == [False, True, True]
assert table["lstm.input"] == [True, False, False]
assert table["_thnn_fused_lstm_cell"] == [False, True, False]
assert table["_thnn_fused_gru_cell"] == [False, True, False]
# sphinx_gallery_end_ignore

# %%
# ``addmm`` is an ordinary operator, with a derivative and a CPU kernel. ``lstm.input``,
# which ``nn.LSTM`` calls, has neither. It is a :term:`composite operator`: one C++
# function serves every device, by calling other operators. The two *fused cells* do one
# step's gate arithmetic in a single kernel, which saves launching many small ones on a
# GPU. **They have no CPU kernel.**
#
# Trace the calls
# ---------------
#
# Which operators does that C++ function call? A ``TorchDispatchMode`` sees each call
# after the autograd layer, on its way to the device's kernel.

from collections import Counter

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode


class Trace(TorchDispatchMode):
    """Count the operators called inside a `with` block."""

    def __init__(self):
        super().__init__()
        self.calls = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.calls[operator.overloadpacket.__name__] += 1
        return operator(*args, **(kwargs or {}))


def trace(model, x):
    with torch.no_grad(), Trace() as recorder:
        model(x)
    return recorder.calls


lstm = nn.LSTM(1, 3, batch_first=True)
x = torch.randn(1, 5, 1)

default = trace(lstm, x)
with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
    plain = trace(lstm, x)

# sphinx_gallery_start_ignore
rows = [(f"`{name}`", default[name], plain[name]) for name in default + plain]
show(Table(["Operator", "Default", "oneDNN off"], rows, title="Calls for five steps"))

assert default["mkldnn_rnn_layer"] == int(torch.backends.mkldnn.is_available())
assert (plain["mkldnn_rnn_layer"], plain["addmm"], plain["sigmoid_"]) == (0, 6, 15)
# sphinx_gallery_end_ignore

# %%
# The same module, on the same input, ran two different programs. By default it hands
# the whole layer to ``mkldnn_rnn_layer``, a kernel from the oneDNN library (once called
# MKL-DNN, and absent from some builds of PyTorch). With oneDNN off, it loops in C++:
# one ``addmm`` for all the inputs, then an ``addmm`` and three sigmoids for each step.
# Other settings change the choice as well.

# sphinx_gallery_start_ignore
import warnings

traces = {"Default": default, "oneDNN off": plain}
traces["float64"] = trace(nn.LSTM(1, 3, batch_first=True).double(), x.double())
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "LSTM with projections is not supported")
    traces["`proj_size=2`"] = trace(nn.LSTM(1, 3, proj_size=2, batch_first=True), x)
with torch.inference_mode():
    traces["Inference mode"] = trace(lstm, x)

ROUTES = ["lstm", "mkldnn_rnn_layer", "_thnn_fused_lstm_cell", "addmm"]
routes = {s: [name for name in ROUTES if calls[name]] for s, calls in traces.items()}
rows = [(s, f"`{name}`", traces[s].total()) for s, (name,) in routes.items()]
show(Table(["On the CPU", "Work done by", "All calls"], rows))

assert routes["float64"] == routes["`proj_size=2`"] == ["addmm"]
assert routes["Inference mode"] == ["lstm"]
# sphinx_gallery_end_ignore

# %%
# oneDNN's kernel takes neither float64 nor projections, so those get the loop. The last
# row is not a third program. A composite operator is normally expanded in the autograd
# layer; ``torch.inference_mode()`` skips that layer, so the trace meets ``lstm`` before
# it is expanded.
#
# No CPU setting calls the fused cell. The branch that does is in PyTorch's
# ``aten/src/ATen/native/RNN.cpp``: when no library such as cuDNN takes the whole layer,
# each step calls ``_thnn_fused_lstm_cell`` if the input is on CUDA, on XPU or on
# PrivateUse1, the dispatch key for devices that live outside PyTorch's source tree.
# Such a device may have no fused cell, and then you get
# :doc:`an error about the CPU <3_dispatcher>`.
