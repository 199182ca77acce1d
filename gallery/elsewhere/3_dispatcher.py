"""
The dispatcher and ``aten::_thnn_fused_lstm_cell``
==================================================

Move an ``nn.LSTM`` to a DirectML device, call it, and you may get this:

    Could not run 'aten::_thnn_fused_lstm_cell' with arguments from the 'CPU' backend

You never called that operator, and your tensors are not on the CPU. This page explains
both halves of the message, and needs no GPU. If you came only for the cure, go to
`The fix to paste`_.

On this page you will:

* trace the operators that ``nn.LSTM`` really calls, and see them change with settings;
* build a small device in Python and get the same error from it;
* rule out the device's name as the cause;
* fix the error, for GRU too, and check outputs and gradients against the CPU.
"""

# sphinx_gallery_thumbnail_flow = ["nn.LSTM", "dispatcher", "fused cell"]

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

import torch
from torch import nn

from optrail.guide import Table, must_fail, quiet, show

quiet()
torch.manual_seed(0)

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

# %%
# ``addmm`` is an ordinary operator, with a derivative and a CPU kernel. ``lstm.input``,
# which ``nn.LSTM`` calls, has neither. It is a :term:`composite operator`: one C++
# function serves every device, by calling other operators. The two *fused cells* do one
# step's gate arithmetic in a single kernel, which saves launching many small ones on a
# GPU. **They have no CPU kernel.**
#
# What ``nn.LSTM`` really calls
# -----------------------------
#
# Which operators does that C++ function call? A ``TorchDispatchMode`` sees each call
# after the autograd layer, on its way to the device's kernel.

from collections import Counter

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

rows = [(f"`{name}`", default[name], plain[name]) for name in default + plain]
show(Table(["Operator", "Default", "oneDNN off"], rows, title="Calls for five steps"))

assert default["mkldnn_rnn_layer"] == int(torch.backends.mkldnn.is_available())
assert (plain["mkldnn_rnn_layer"], plain["addmm"], plain["sigmoid_"]) == (0, 6, 15)

# %%
# The same module, on the same input, ran two different programs. By default it hands
# the whole layer to ``mkldnn_rnn_layer``, a kernel from the oneDNN library (once called
# MKL-DNN, and absent from some builds of PyTorch). With oneDNN off, it loops in C++:
# one ``addmm`` for all the inputs, then an ``addmm`` and three sigmoids for each step.
# Other settings change the choice as well.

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

# %%
# oneDNN's kernel takes neither float64 nor projections, so those get the loop. The last
# row is not a third program. A composite operator is normally expanded in the autograd
# layer; ``torch.inference_mode()`` skips that layer, so the trace meets ``lstm`` before
# it is expanded. That detail will matter to the fix.
#
# No CPU setting calls the fused cell. The branch that does is in PyTorch's
# ``aten/src/ATen/native/RNN.cpp``: when no library such as cuDNN takes the whole layer,
# each step calls ``_thnn_fused_lstm_cell`` if the input is on CUDA, on XPU or on
# **PrivateUse1**. That is the dispatch key which PyTorch reserves for devices that live
# outside its source tree, and torch-directml uses it.
#
# A stand-in device
# -----------------
#
# To take that branch we need a PrivateUse1 device, and Python is enough to make one.
# Ours keeps its data in ordinary memory, so its tensors are CPU tensors under another
# label. These two functions change the label, and copy nothing.


def as_device(tensor):
    """A PrivateUse1 tensor on the same memory as a CPU tensor."""
    host = tensor.untyped_storage()
    device = torch.device(torch._C._get_privateuse1_backend_name(), 0)
    storage = torch._C._construct_storage_from_data_pointer(
        host.data_ptr(), device, host.nbytes()
    )
    storage.host = host  # Views share the storage, so they all find the memory here.
    result = torch._C._acc.create_empty_tensor((0,), tensor.dtype)
    attach = cpu_kernel("set_", "source_Storage_storage_offset")
    return attach(
        result, storage, tensor.storage_offset(), tensor.shape, tensor.stride()
    )


def as_cpu(tensor):
    """The reverse: a CPU tensor on the same memory."""
    if tensor.is_cpu:
        return tensor
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    return torch.empty(0, dtype=tensor.dtype).set_(
        tensor.untyped_storage().host, *layout
    )


def cpu_kernel(name, overload="default"):
    """An operator's CPU kernel, for any device: safe if it reads no data."""
    # Imported here because this function goes to another process, and torch.ops cannot.
    from torch import DispatchKey, DispatchKeySet, ops

    operator = getattr(getattr(ops.aten, name), overload)
    return lambda *args: operator.redispatch(DispatchKeySet(DispatchKey.CPU), *args)


# %%
# No device implements thousands of operators. It registers a *fallback*, one function
# that the dispatcher calls wherever the device's column is empty. The usual fallback,
# and DirectML's, moves the arguments to the CPU, runs the operator there and moves the
# results back. Ours does that for everything but copies and views.

from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend


def fall_back_to_cpu(operator, *args, **kwargs):
    cpu_args, cpu_kwargs = tree_map_only(torch.Tensor, as_cpu, (args, kwargs))
    if "device" in cpu_kwargs:
        cpu_kwargs["device"] = "cpu"
    result = operator(*cpu_args, **cpu_kwargs)
    if operator._schema.is_mutable:  # It wrote into an argument: return that one.
        return kwargs.get("out", args[0])
    return tree_map_only(torch.Tensor, as_device, result)


def copy_from(source, target, non_blocking=False):
    as_cpu(target).copy_(as_cpu(source))
    return target


def install_device(name):
    _setup_privateuseone_for_python_backend(name)
    torch.library.impl("aten::_copy_from", "PrivateUse1", copy_from)
    for view in ("as_strided", "view", "_reshape_alias"):
        torch.library.impl(f"aten::{view}", "PrivateUse1", cpu_kernel(view))
    library = torch.library.Library("_", "IMPL")
    library.fallback(fall_back_to_cpu, "PrivateUse1")
    # A registration lasts only as long as its Library object.
    torch.get_device_module(name).library = library


# %%
# A process has room for one PrivateUse1 device and can never remove it, so ours gets a
# process of its own. ``child(function, ...)`` calls a function there, and returns its
# result or raises its exception here. The device takes the name that DirectML's has,
# ``privateuseone``.

from joblib.externals.loky import ProcessPoolExecutor


class ProcessWithDevice:
    def __init__(self, name):
        # Unlike multiprocessing, loky can send functions defined in a notebook.
        self.executor = ProcessPoolExecutor(max_workers=1)
        self(install_device, name)

    def __call__(self, function, *args):
        return self.executor.submit(function, *args).result()


def run_layer(kind, device):
    """Run five steps on the device, and say where the output is."""
    layer = kind(1, 3, batch_first=True).to(device)
    output, _ = layer(torch.randn(1, 5, 1).to(device))
    return f"{kind.__name__} ran on {output.device}"


DEVICE = "privateuseone"
child = ProcessWithDevice(DEVICE)

report = child(run_layer, nn.RNN, DEVICE)
print(report)
assert report.endswith("privateuseone:0")

# %%
# The device works: a plain ``nn.RNN``, which has no fused cell, runs on it.
#
# Reproduce the error
# -------------------

ERROR = "Could not run 'aten::{}' with arguments from the 'CPU' backend"

with must_fail(ERROR.format("_thnn_fused_lstm_cell")):
    child(run_layer, nn.LSTM, DEVICE)

with must_fail(ERROR.format("_thnn_fused_gru_cell")):
    child(run_layer, nn.GRU, DEVICE)

# %%
# That is the message, word for word, and ``nn.GRU`` has its twin. The trace shows how
# far the call got.


def calls_before_failure(device):
    layer = nn.LSTM(1, 3, batch_first=True).to(device)
    x = torch.randn(1, 5, 1).to(device)
    try:
        with torch.no_grad(), Trace() as recorder:
            layer(x)
    except NotImplementedError:
        return recorder.calls


calls = child(calls_before_failure, DEVICE)
show(Table(["Operator", "Calls"], [(f"`{name}`", n) for name, n in calls.items()]))

assert list(calls.items())[-2:] == [("mm", 2), ("_thnn_fused_lstm_cell", 1)]

# %%
# It stopped in the first step, after that step's two matrix products. Now the message
# can be read in full:
#
# #. ``lstm.input`` sees a PrivateUse1 tensor, assumes that the device has a fused cell,
#    and calls ``_thnn_fused_lstm_cell``.
# #. The device has no such kernel, so the dispatcher calls its fallback.
# #. The fallback moves the arguments to the CPU and calls the operator again.
# #. The CPU has no such kernel either, since it never takes this branch.
#
# The ``'CPU'`` in the message is the *second* attempt. It does not mean that you left a
# tensor on the CPU.
#
# The name is not the cause
# -------------------------
#
# The full message goes on to list the backends that do have the operator, and
# ``PrivateUse1`` is among them, while the device prints as ``privateuseone``. It is
# tempting to blame that mismatch. Test it, with a second device of another name.

renamed = ProcessWithDevice("toy")
report = renamed(run_layer, nn.RNN, "toy")
print(report)
assert report.endswith("toy:0")

with must_fail(ERROR.format("_thnn_fused_lstm_cell")):
    renamed(run_layer, nn.LSTM, "toy")

renamed.executor.shutdown()

# %%
# Under either name, ``nn.RNN`` runs and ``nn.LSTM`` fails. The name is only a label for
# the key, and the dispatcher goes by the key. ``PrivateUse1`` is on the list because a
# fallback counts as a kernel for every operator, even one that it cannot run.
#
# Why, then, did users see torch-directml's builds 230426 and 240521 work, and 240614
# and 240715 fail? The likely reason is that each build brings its own PyTorch, and
# PrivateUse1 joined the fused branch only in early 2024
# (`pull request 118351 <https://github.com/pytorch/pytorch/pull/118351>`__). Before
# that, such a device took the same loop as the CPU.
#
# The fix to paste
# ----------------
#
# Fill the empty place in the table: give the device a fused cell, written in operators
# that it does have. Paste this block into your program, and call
# ``register_fused_cells()`` once, after ``import torch_directml`` and before you run
# the model. The model and its saved weights stay as they are.
#
# .. warning::
#
#    This fix was checked on this page's stand-in device, with the PyTorch that built
#    this guide. **It was not checked on DirectML**, which uses an older PyTorch and has
#    kernels of its own. Compare your model's output with the CPU's before you rely on
#    it.

import torch


def fused_lstm_cell(input_gates, hidden_gates, cx, input_bias=None, hidden_bias=None):
    gates = input_gates + hidden_gates
    if input_bias is not None:
        gates = gates + input_bias
    if hidden_bias is not None:
        gates = gates + hidden_bias
    i, f, g, o = gates.chunk(4, dim=1)
    cy = f.sigmoid() * cx + i.sigmoid() * g.tanh()
    hy = o.sigmoid() * cy.tanh()
    # The last result is a workspace for the fused backward kernel, which is not used.
    return hy, cy, gates.new_empty(0)


def fused_gru_cell(input_gates, hidden_gates, hx, input_bias=None, hidden_bias=None):
    if input_bias is not None:
        input_gates = input_gates + input_bias
    if hidden_bias is not None:
        hidden_gates = hidden_gates + hidden_bias
    input_r, input_z, input_n = input_gates.chunk(3, dim=1)
    hidden_r, hidden_z, hidden_n = hidden_gates.chunk(3, dim=1)
    reset = (input_r + hidden_r).sigmoid()
    update = (input_z + hidden_z).sigmoid()
    new = (input_n + reset * hidden_n).tanh()
    return new + update * (hx - new), hx.new_empty(0)


def register_fused_cells():
    # The first key serves training, the second torch.inference_mode().
    keys = ["AutogradPrivateUse1", "PrivateUse1"]
    torch.library.impl("aten::_thnn_fused_lstm_cell", keys, fused_lstm_cell)
    torch.library.impl("aten::_thnn_fused_gru_cell", keys, fused_gru_cell)


# %%
# Why it takes two keys
# ---------------------
#
# Before we apply it, try each key alone, with a registration that ends with its
# ``with`` block.


def with_one_key(key, training):
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_thnn_fused_lstm_cell", fused_lstm_cell, key)
        layer = nn.LSTM(1, 3).to(DEVICE)
        with torch.inference_mode(not training):
            output, _ = layer(torch.randn(5, 1, 1).to(DEVICE))
            if training:
                output.sum().backward()


child(with_one_key, "PrivateUse1", False)
with must_fail(ERROR.format("_thnn_fused_lstm_cell_backward_impl")):
    child(with_one_key, "PrivateUse1", True)

child(with_one_key, "AutogradPrivateUse1", True)
with must_fail(ERROR.format("_thnn_fused_lstm_cell")):
    child(with_one_key, "AutogradPrivateUse1", False)

# %%
# With ``PrivateUse1`` alone, inference works and training fails. Autograd has recorded
# the cell as one operator, and asks for its fused *backward* kernel, which is missing
# too. With ``AutogradPrivateUse1`` alone, our function runs in autograd's place, the
# small operators in it are recorded one by one, and their gradients come free. But
# inference mode skips the autograd layer, and the first error returns.
#
# Check it against the CPU
# ------------------------
#
# Now apply the pasted function itself. For each kind of layer, we run one copy on the
# CPU and one on the device, from a random initial state. We compare every output, in
# training and in inference mode, and the gradient of every weight, of the input and of
# the initial state.

import copy


def outputs_and_gradients(layer, inputs, device):
    layer = copy.deepcopy(layer).to(device)
    inputs = tree_map_only(torch.Tensor, lambda t: t.to(device, copy=True), inputs)
    with torch.inference_mode():
        inferred = tree_leaves(layer(*inputs))

    sources = [t.requires_grad_() for t in tree_leaves(inputs)] + [*layer.parameters()]
    outputs = tree_leaves(layer(*inputs))
    loss = sum((output * output).sum() for output in outputs)
    gradients = torch.autograd.grad(loss, sources)
    assert all(t.device.type == device for t in (*inferred, *outputs, *gradients))
    return inferred, outputs, gradients


def compare(layer, inputs):
    """The largest difference from the CPU: in inference, outputs and gradients."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "LSTM with projections is not supported")
        expected = outputs_and_gradients(layer, inputs, "cpu")
    actual = outputs_and_gradients(layer, inputs, DEVICE)
    errors = []
    for ours, theirs in zip(actual, expected, strict=True):
        gaps = [(a.cpu() - b).abs().max() for a, b in zip(ours, theirs, strict=True)]
        errors.append(torch.stack(gaps).max().item())
    return errors


child(register_fused_cells)

x = torch.randn(5, 2, 4)  # steps, batch, features
h, c = torch.randn(4, 2, 3), torch.randn(4, 2, 3)
deep = {"num_layers": 2, "bidirectional": True}
cases = {
    "LSTM": (nn.LSTM(4, 3), (x, (h[:1], c[:1]))),
    "LSTM, no bias": (nn.LSTM(4, 3, bias=False), (x, (h[:1], c[:1]))),
    "LSTM, projected": (nn.LSTM(4, 3, proj_size=2), (x, (h[:1, :, :2], c[:1]))),
    "LSTM, 2 layers, 2 ways": (nn.LSTM(4, 3, **deep), (x, (h, c))),
    "LSTMCell": (nn.LSTMCell(4, 3), (x[0], (h[0], c[0]))),
    "GRU": (nn.GRU(4, 3), (x, h[:1])),
    "GRU, no bias": (nn.GRU(4, 3, bias=False), (x, h[:1])),
    "GRU, 2 layers, 2 ways": (nn.GRU(4, 3, **deep), (x, h)),
    "GRUCell": (nn.GRUCell(4, 3), (x[0], h[0])),
}

rows = []
for name, case in cases.items():
    errors = child(compare, *case)
    assert all(error < 1e-5 for error in errors)
    rows.append((name, *(f"{error:.0e}" for error in errors)))

headers = ["Layer", "Inference", "Training", "Gradients"]
show(Table(headers, rows, title="Largest difference from the CPU"))

child.executor.shutdown()

# %%
# Everything agrees to better than 1e-5, which is float32 rounding. The fix restores the
# result and not the speed of a truly fused kernel: each step is several small calls.
#
# What to remember
# ----------------
#
# * ``nn.LSTM`` is not one kernel. It chooses among a library's kernel, a fused cell and
#   plain operators, by device, data type and options.
# * A fallback to the CPU covers only the operators that the CPU has.
# * A missing kernel can be supplied from Python, as a :term:`decomposition` into
#   operators that the device has. ExecuTorch does the same to the whole LSTM, ahead of
#   time.
#
# :doc:`The next page <4_backend_coverage>` asks which operators a backend must have.
