"""
The dispatcher and ``aten::_thnn_fused_lstm_cell``
==================================================

Move an ``nn.LSTM`` to a DirectML device, call it, and you may get this:

    Could not run 'aten::_thnn_fused_lstm_cell' with arguments from the 'CPU' backend

**PyTorch assumes that the device has a fused LSTM cell. It has none, so it falls back
to the CPU, which has none either.** Your tensors are where they should be. Register a
cell for the device, and the error goes.

You will get that fix, and then see it tried on a stand-in device, which needs no GPU.
"""

# sphinx_gallery_requires = ["joblib"]
# sphinx_gallery_thumbnail_flow = ["nn.LSTM", "dispatcher", "fused cell"]

# %%
# The fix to paste
# ----------------
#
# Give the device a fused cell, written in operators that it does have. Paste this block
# into your program, and call ``register_fused_cells()`` once, after
# ``import torch_directml`` and before you run the model. It mends ``nn.GRU`` too. The
# model and its saved weights stay as they are.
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
# .. _a-stand-in-device:
#
# Reproduce the error
# -------------------
#
# torch-directml uses **PrivateUse1**, the key that PyTorch's :term:`dispatcher`
# reserves for devices that live outside its source tree. Python is enough to make such
# a device, and the script that you can download below does so. It keeps its data in
# ordinary memory, and takes the name that DirectML's has, ``privateuseone``.
#
# No device implements thousands of operators. It registers a *fallback*, one function
# that the dispatcher calls wherever the device has no kernel. The usual fallback, and
# DirectML's, moves the arguments to the CPU, runs the operator there and moves the
# results back. Ours does that for everything but copies and views. Here is ``nn.LSTM``
# on it, without the fix.

# sphinx_gallery_start_ignore
import copy
import re
import warnings
from collections import Counter

from joblib.externals.loky import ProcessPoolExecutor
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from optrail.guide import Table, must_fail, show

torch.manual_seed(0)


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


class ProcessWithDevice:
    """A process has room for one such device, and can never remove it."""

    def __init__(self, name):
        # Unlike multiprocessing, loky can send functions defined in a notebook.
        self.executor = ProcessPoolExecutor(max_workers=1)
        self(install_device, name)

    def __call__(self, function, *args):
        return self.executor.submit(function, *args).result()


class Trace(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.calls[operator.overloadpacket.__name__] += 1
        return operator(*args, **(kwargs or {}))


def run_layer(kind, device, mode=torch.no_grad):
    layer = kind(1, 3, batch_first=True).to(device)
    with mode():
        output, _ = layer(torch.randn(1, 5, 1).to(device))
        if output.requires_grad:
            output.sum().backward()
    return f"runs on {output.device}"


def calls_before_failure(device):
    layer = nn.LSTM(1, 3, batch_first=True).to(device)
    x = torch.randn(1, 5, 1).to(device)
    try:
        with torch.no_grad(), Trace() as recorder:
            layer(x)
    except NotImplementedError:
        return recorder.calls


DEVICE = "privateuseone"
ERROR = "Could not run 'aten::{}' with arguments from the 'CPU' backend"
child = ProcessWithDevice(DEVICE)

with must_fail(ERROR.format("_thnn_fused_lstm_cell")):
    child(run_layer, nn.LSTM, DEVICE)

calls = child(calls_before_failure, DEVICE)
rows = [(f"`{name}`", count) for name, count in calls.items()]
show(Table(["Operator", "Calls"], rows, title="How far it got"))
assert rows[-2:] == [("`mm`", 2), ("`_thnn_fused_lstm_cell`", 1)]
# sphinx_gallery_end_ignore

# %%
# That is the message, word for word. The call stopped in the first step, after that
# step's two matrix products. Now the message can be read in full:
#
# #. ``lstm.input``, :doc:`the operator behind nn.LSTM <3b_eager_calls>`, sees a
#    PrivateUse1 tensor, assumes that the device has a fused cell, and calls
#    ``_thnn_fused_lstm_cell``.
# #. The device has no such kernel, so the dispatcher calls its fallback.
# #. The fallback moves the arguments to the CPU and calls the operator again.
# #. The CPU has no such kernel either, since it never uses a fused cell.
#
# The ``'CPU'`` in the message is the *second* attempt. It does not mean that you left a
# tensor on the CPU.
#
# The name is not the cause
# -------------------------
#
# The full message goes on to list the backends that do have the operator, and
# ``PrivateUse1`` is among them, while the device prints as ``privateuseone``. It is
# tempting to blame that mismatch. So here is a second device, of another name.


# sphinx_gallery_start_ignore
def outcome(process, *call):
    try:
        return process(*call)
    except NotImplementedError as error:
        missing = re.match(ERROR.format(r"(\w+)"), str(error))[1]
        return f"lacks `{missing}`"


renamed = ProcessWithDevice("toy")
rows = [
    (
        f"`nn.{kind.__name__}`",
        outcome(child, run_layer, kind, DEVICE),
        outcome(renamed, run_layer, kind, "toy"),
    )
    for kind in (nn.RNN, nn.LSTM, nn.GRU)
]
renamed.executor.shutdown()
show(Table(["Layer", "Named privateuseone", "Named toy"], rows))

NO_CELL = "lacks `_thnn_fused_lstm_cell`"
assert rows[0][1:] == ("runs on privateuseone:0", "runs on toy:0")
assert rows[1][1] == rows[1][2] == NO_CELL
assert rows[2][1] == rows[2][2] == "lacks `_thnn_fused_gru_cell`"
# sphinx_gallery_end_ignore

# %%
# Under either name a plain ``nn.RNN``, which has no fused cell, runs, and the other two
# fail. The name is only a label for the key, and the dispatcher goes by the key.
# ``PrivateUse1`` is on the list because a fallback counts as a kernel for every
# operator, even one that it cannot run.
#
# Why, then, did users see torch-directml's builds 230426 and 240521 work, and 240614
# and 240715 fail? The likely reason is that each build brings its own PyTorch, and
# PrivateUse1 joined the fused branch only in early 2024
# (`pull request 118351 <https://github.com/pytorch/pytorch/pull/118351>`__). Before
# that, such a device took the same loop as the CPU.
#
# Why it takes two keys
# ---------------------
#
# The fix registers each cell twice. Here is each key alone.


# sphinx_gallery_start_ignore
def with_one_key(key, mode):
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_thnn_fused_lstm_cell", fused_lstm_cell, key)
        return run_layer(nn.LSTM, DEVICE, mode).partition(" ")[0]


MODES = torch.inference_mode, torch.enable_grad
rows = [
    (f"`{key}`", *(outcome(child, with_one_key, key, mode) for mode in MODES))
    for key in ("PrivateUse1", "AutogradPrivateUse1")
]
show(Table(["Key", "Inference mode", "Training"], rows))

assert rows[0][1:] == ("runs", "lacks `_thnn_fused_lstm_cell_backward_impl`")
assert rows[1][1:] == (NO_CELL, "runs")
# sphinx_gallery_end_ignore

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
# Now the pasted function itself is called. For each kind of layer, one copy runs on the
# CPU and one on the device, from a random initial state. We compare every output, in
# training and in inference mode, and the gradient of every weight, of the input and of
# the initial state.


# sphinx_gallery_start_ignore
def outputs_and_gradients(layer, inputs, device):
    layer = copy.deepcopy(layer).to(device)
    inputs = tree_map_only(torch.Tensor, lambda t: t.to(device, copy=True), inputs)
    with torch.inference_mode():
        inferred = tree_leaves(layer(*inputs))

    sources = [t.requires_grad_() for t in tree_leaves(inputs)] + [*layer.parameters()]
    outputs = tree_leaves(layer(*inputs))
    loss = sum((output * output).sum() for output in outputs)
    gradients = torch.autograd.grad(loss, sources)
    if any(t.device.type != device for t in (*inferred, *outputs, *gradients)):
        raise RuntimeError(f"a result is not on {device}")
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
# sphinx_gallery_end_ignore

# %%
# Everything agrees to better than 1e-5, which is float32 rounding. The fix restores the
# result and not the speed of a truly fused kernel: each step is several small calls.
#
# What to remember
# ----------------
#
# A fallback to the CPU covers only the operators that the CPU has. A missing kernel can
# be supplied from Python, as a :term:`decomposition` into operators that the device
# has. ExecuTorch does the same to the whole LSTM, ahead of time.
#
# .. _how-a-call-finds-its-kernel:
# .. _what-nn-lstm-really-calls:
#
# Why does the CPU never ask for a fused cell? See :doc:`3b_eager_calls`.
