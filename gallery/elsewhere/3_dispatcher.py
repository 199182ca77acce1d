"""
Could not run ``aten::_thnn_fused_lstm_cell``
=============================================

If you run an ``nn.LSTM`` on a DirectML device, with the ``torch-directml`` package, you
may get this error:

.. code-block:: text

    Could not run 'aten::_thnn_fused_lstm_cell' with arguments from the 'CPU' backend

The message names the CPU, but you did not forget ``.to(device)``. The cause is a
missing *fused cell*, which is a single :term:`kernel` that does all the :term:`gate`
arithmetic of one :term:`time step`. **PyTorch assumes that your device has a fused LSTM
cell. The device has none, so it passes the work to the CPU, which has none either.**

This page gives a fix to paste. It then reproduces the error without DirectML, and tests
the fix.
"""

# sphinx_gallery_requires = ["joblib"]
# sphinx_gallery_thumbnail_flow = ["nn.LSTM", "dispatcher", "fused cell"]

# %%
# The fix to paste
# ----------------
#
# The code below implements the fused cells of the LSTM and the GRU with ordinary
# operators, which the device can run. Paste it into your program, and call
# ``register_fused_cells()`` once, after ``import torch_directml``. You do not need to
# change your model or its weights. The layers then give the right results, though not
# at the speed of a real fused kernel.
#
# .. warning::
#
#    This fix was tested on the stand-in device below, **not on DirectML**. DirectML
#    uses an older PyTorch and has kernels of its own, so compare your model's output
#    with its output on the CPU.

import torch


def biased(gates, bias):
    return gates if bias is None else gates + bias


def fused_lstm_cell(input_gates, hidden_gates, cx, input_bias=None, hidden_bias=None):
    gates = biased(input_gates, input_bias) + biased(hidden_gates, hidden_bias)
    i, f, g, o = gates.chunk(4, dim=1)
    cy = f.sigmoid() * cx + i.sigmoid() * g.tanh()
    # The last result is a workspace for the fused backward kernel, which is not used.
    return o.sigmoid() * cy.tanh(), cy, gates.new_empty(0)


def fused_gru_cell(input_gates, hidden_gates, hx, input_bias=None, hidden_bias=None):
    x_reset, x_update, x_new = biased(input_gates, input_bias).chunk(3, dim=1)
    h_reset, h_update, h_new = biased(hidden_gates, hidden_bias).chunk(3, dim=1)
    new = (x_new + (x_reset + h_reset).sigmoid() * h_new).tanh()
    return new + (x_update + h_update).sigmoid() * (hx - new), hx.new_empty(0)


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
# The rest of this page explains the error, by building a stand-in for a DirectML
# device. You can use the fix without reading on.
#
# PyTorch's :term:`dispatcher` chooses a kernel for each :term:`operator` by a *dispatch
# key*, such as ``CPU`` or ``CUDA``. It reserves the key ``PrivateUse1`` for devices
# that other packages add, and DirectML uses that key. Such a device can also register a
# *fallback*, a function that handles every operator for which the device has no kernel.
# The usual fallback runs the operator on the CPU.
#
# Our stand-in keeps its tensors in ordinary memory. It has kernels only for copies and
# :term:`views <view>`, and falls back to the CPU for every other operator.

from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend


def cpu_kernel(name, overload="default"):
    """An operator's CPU kernel, for any device: safe if it reads no data."""
    # Imported here because this function goes to another process, and torch.ops cannot.
    from torch import DispatchKey, DispatchKeySet, ops

    operator = getattr(getattr(ops.aten, name), overload)
    return lambda *args: operator.redispatch(DispatchKeySet(DispatchKey.CPU), *args)


def layout(tensor):
    return tensor.storage_offset(), tensor.shape, tensor.stride()


def as_device(tensor):
    host = tensor.untyped_storage()
    device = torch.device(torch._C._get_privateuse1_backend_name(), 0)
    wrap = torch._C._construct_storage_from_data_pointer
    storage = wrap(host.data_ptr(), device, host.nbytes())
    storage.host = host  # Views share the storage, so they all find the memory here.
    result = torch._C._acc.create_empty_tensor((0,), tensor.dtype)
    attach = cpu_kernel("set_", "source_Storage_storage_offset")
    return attach(result, storage, *layout(tensor))


def as_cpu(tensor):
    host = getattr(tensor.untyped_storage(), "host", tensor.untyped_storage())
    return torch.empty(0, dtype=tensor.dtype).set_(host, *layout(tensor))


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
# Once a Python process has installed such a device, the device cannot be removed. So we
# install the stand-in in a child process, and run an LSTM on it there.

from joblib.externals.loky import ProcessPoolExecutor

from optrail.guide import must_fail


def run(layer, device, mode=torch.no_grad):
    x = torch.ones(5, 1, layer.input_size)
    with mode():
        y = layer.to(device)(x.to(device))[0]
        if y.requires_grad:
            y.sum().backward()
    return y.detach().cpu()


torch.manual_seed(0)
lstm, DEVICE = torch.nn.LSTM(1, 3), "privateuseone"
child = ProcessPoolExecutor(1, initializer=install_device, initargs=[DEVICE])
with must_fail("'aten::_thnn_fused_lstm_cell' with arguments from the 'CPU' backend"):
    child.submit(run, lstm, DEVICE).result()


# sphinx_gallery_start_ignore
def lacking(process, *call):
    """The operator that a call could not run, if any."""
    error = process.submit(*call).exception()
    return error and str(error).split("'")[1].removeprefix("aten::_thnn_fused_")


def with_one_key(key, mode):
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_thnn_fused_lstm_cell", fused_lstm_cell, key)
        run(torch.nn.LSTM(1, 3), DEVICE, mode)


layers = [kind(1, 3) for kind in (torch.nn.RNN, torch.nn.LSTM, torch.nn.GRU)]
with ProcessPoolExecutor(1, initializer=install_device, initargs=["toy"]) as renamed:
    for process, name in (child, DEVICE), (renamed, "toy"):
        found = [lacking(process, run, layer, name) for layer in layers]
        assert found == [None, "lstm_cell", "gru_cell"]

found = [
    lacking(child, with_one_key, key, mode)
    for key in ("PrivateUse1", "AutogradPrivateUse1")
    for mode in (torch.inference_mode, torch.enable_grad)
]
assert found == [None, "lstm_cell_backward_impl", "lstm_cell", None]
# sphinx_gallery_end_ignore

# %%
# .. _the-name-is-not-the-cause:
# .. _how-a-call-finds-its-kernel:
# .. _what-nn-lstm-really-calls:
#
# That is the same error. It arises in three steps:
#
# 1. :doc:`The LSTM's operator <3b_eager_calls>` sees that its input is on a
#    ``PrivateUse1`` device, and so calls the fused cell.
# 2. The device has no kernel for the fused cell, so its fallback calls the same
#    operator on the CPU.
# 3. The CPU has no such kernel either. This second failure is the one that PyTorch
#    reports, which is why the message says ``'CPU'``.
#
# The message goes on to say that the operator is available for ``PrivateUse1``. That is
# misleading: PyTorch counts a device's fallback as a kernel for every operator.
#
# DirectML's device has the odd name ``privateuseone``, but the name is not the cause. A
# stand-in that is named ``toy`` fails in the same way. And ``nn.RNN``, which has no
# fused cell, runs under both names.
#
# Users reported that the torch-directml builds 230426 and 240521 work, and that 240614
# and 240715 fail. Each build installs its own version of PyTorch, and that is the
# likely reason: PyTorch began to call the fused cell on ``PrivateUse1`` devices only in
# `early 2024 <https://github.com/pytorch/pytorch/pull/118351>`__.
#
# Check it against the CPU
# ------------------------
# Now we apply the fix in the child process, run the same LSTM again, and compare its
# output with the CPU's.

child.submit(register_fused_cells).result()
error = (child.submit(run, lstm, DEVICE).result() - run(lstm, "cpu")).abs().max()
print(f"largest difference from the CPU: {error:.0e}")

# sphinx_gallery_start_ignore
import copy
import warnings

from torch import nn

assert error < 1e-5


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

for name, case in cases.items():
    assert all(error < 1e-5 for error in child.submit(compare, *case).result()), name
# sphinx_gallery_end_ignore
child.shutdown()

# %%
# .. _why-it-takes-two-keys:
#
# The LSTM now runs on the stand-in, and matches the CPU. The script that you can
# download below also tests nine variants of LSTM and GRU layers and cells. Their
# outputs and their gradients are all within 1e-5 of the CPU's.
#
# ``register_fused_cells`` registers each cell under two dispatch keys, and both are
# needed:
#
# - With only ``PrivateUse1``, training fails. Autograd, which computes gradients, still
#   treats the cell as one fused operator, and asks for a fused *backward* kernel that
#   the device also lacks.
# - With only ``AutogradPrivateUse1``, training works. But ``torch.inference_mode()``
#   skips autograd's keys, so in that mode you get the original error again.
