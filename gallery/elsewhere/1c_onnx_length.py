"""
One ONNX file for any length
============================

You export an LSTM or a GRU to ONNX, and declare the sequence length dynamic so that the
file will take any length. The export succeeds, but the file may still run only at the
length of your example. This page gives a recipe that avoids the problem, and then shows
its two causes. It assumes that you have used :doc:`torch.onnx.export <1_onnx>`.

Both causes involve the layer's :term:`decomposition`, the Python function with which
PyTorch rewrites the layer as simpler :term:`operators <operator>`. The default
decomposition works for only one length. **Export with PyTorch's alternative
decomposition, which works for any length, and first clear the cache that holds the
default one.**
"""

# sphinx_gallery_requires = ["onnx", "onnxscript", "onnxruntime"]
# sphinx_gallery_thumbnail_flow = ["5 steps", "any length"]

# %%
# The recipe
# ----------
# Copy ``export_any_length`` and ``clear_caches`` from the code below, with the import
# from ``torch.export._patches``, and put your own export in place of ``export(model)``.
# ``export_any_length`` wraps an ordinary export, and swaps in the alternative
# decompositions. Those use ``while_loop``, a PyTorch operator that keeps a loop in the
# graph without fixing how often it runs. To test the recipe, we export an LSTM and a
# GRU with an example of five :term:`time steps <time step>`, and compare each file with
# PyTorch at four lengths.

import warnings

import onnxruntime
import torch
from torch import nn
from torch.export._patches import (
    register_gru_while_loop_decomposition,
    register_lstm_while_loop_decomposition,
)

from optrail.guide import must_fail, quiet

quiet()
torch.manual_seed(0)


class Forecaster(nn.Module):
    def __init__(self, rnn):
        super().__init__()
        self.rnn, self.head = rnn, nn.Linear(rnn.hidden_size, 1)

    def forward(self, x):
        return self.head(self.rnn(x)[0])


def random_input(model, steps):
    return torch.randn(1, steps, model.rnn.input_size)


def export(model):
    x, shapes = random_input(model, 5), ({1: torch.export.Dim("steps")},)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "_check_is_size")  # About PyTorch's own code.
        program = torch.onnx.export(
            model.eval(), (x,), dynamic_shapes=shapes, dynamo=True, verbose=False
        )
    graph = program.model.graph
    print(f"input {graph.inputs[0].shape}, output {graph.outputs[0].shape}")
    return program


def clear_caches():
    torch.ops.aten.lstm.input._dispatch_cache.clear()
    torch.ops.aten.gru.input._dispatch_cache.clear()


def export_any_length(model):
    clear_caches()  # So that the swap takes effect.
    try:
        with (
            register_lstm_while_loop_decomposition(),
            register_gru_while_loop_decomposition(),
        ):
            return export(model)
    finally:
        clear_caches()  # So that later exports do not get the while_loop.


def run(program, x):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Errors are raised, so do not log them as well.
    file = program.model_proto.SerializeToString()
    (y,) = onnxruntime.InferenceSession(file, options).run(None, {"x": x.numpy()})
    return torch.from_numpy(y)


# sphinx_gallery_start_ignore
def lengths(program):
    graph = program.model.graph
    return str(graph.inputs[0].shape[1]), str(graph.outputs[0].shape[1])


# sphinx_gallery_end_ignore
lstm = Forecaster(nn.LSTM(1, 3, batch_first=True))
gru = Forecaster(nn.GRU(1, 3, batch_first=True))
for model in lstm, gru:
    program = export_any_length(model)
    for steps in 1, 5, 9, 200:
        x = random_input(model, steps)
        error = (run(program, x) - model(x)).abs().max()
        print(f"  {model.rnn.mode}, length {steps:3}: largest difference {error:.0e}")
        # sphinx_gallery_start_ignore
        assert error < 1e-6 and run(program, x).shape == (1, steps, 1)
        # sphinx_gallery_end_ignore
    # sphinx_gallery_start_ignore
    assert lengths(program) == ("steps", "steps")
    kinds = [node.op_type for node in program.model.graph]
    assert kinds.count(model.rnn.mode) == 1 and "Loop" not in kinds
    # sphinx_gallery_end_ignore

# %%
# Both files declare the length of their input and their output as ``steps``, not as a
# number, and both match PyTorch at every length. The ``while_loop`` is used only during
# the export: each file still holds :doc:`one recurrent node <1_onnx>`, and no loop.
#
# Why it is needed
# ----------------
#
# The first cause is in the exporter. To find the shape of an operator's result, the
# exporter runs that operator's decomposition. The default decompositions of the LSTM
# and the GRU are Python ``for`` loops over the time steps. A ``for`` loop runs a
# definite number of times, so the result gets the example's length.
#
# The exporter does swap in the ``while_loop`` decompositions itself, but only for its
# first step, in which it captures the model. Its second step traces the graph again,
# this time with the ``for`` loop. Here is an export without the recipe, and a run of
# that file on nine time steps:

plain = export(lstm)
output_length = plain.model.graph.outputs[0].shape[1]
if output_length == 5:
    with must_fail("Non-zero status code returned while running Reshape node"):
        run(plain, random_input(lstm, 9))

# sphinx_gallery_start_ignore
if torch.__version__ < "2.14":
    assert lengths(plain) == ("steps", "5")
elif torch.__version__ >= "2.15":
    assert lengths(plain) == ("steps", "steps")
x = torch.ones(1, 5, 1)
torch.testing.assert_close(run(plain, x), lstm(x), atol=1e-6, rtol=0)
# sphinx_gallery_end_ignore

# %%
# The input's length is ``steps``, as we asked, and a test with five time steps would
# pass. But the file declares that its output is always five time steps long. ONNX
# Runtime relies on the declared length when it optimises the linear layer, and so fails
# at any other length.
#
# PyTorch 2.13 has this fault, and PyTorch 2.15 does not, which is why the code above
# first looks at the output's shape. The fault that the next section describes is in
# both versions.
#
# Why the cache matters
# ---------------------
#
# The second cause is a cache. Each operator remembers the function that it used last.
# Once a process has exported any LSTM at a fixed length, the LSTM operator keeps using
# the ``for`` loop, and swapping the decomposition has no effect. The code below makes
# one such export, and then asks for a dynamic length without clearing the cache in
# between.

clear_caches()
torch.export.export(lstm, (torch.zeros(1, 5, lstm.rnn.input_size),))
fixed = export(lstm)
with must_fail("Got invalid dimensions for input"):
    run(fixed, random_input(lstm, 9))

# sphinx_gallery_start_ignore
assert lengths(fixed) == ("5", "5")
cached = torch.ops.aten.lstm.input._dispatch_cache.values()
assert [f.__name__ for f in cached if callable(f)] == ["lstm_impl"]
# sphinx_gallery_end_ignore

# %%
# This time even the input's length is fixed at five, so ONNX Runtime refuses the longer
# input.
#
# The recipe uses ``_dispatch_cache`` and ``torch.export._patches``, which are private
# to PyTorch and may change in a later version. Whichever version you use, check your
# file in two ways: read the declared shapes of its *outputs*, and run it at a length
# other than the example's.
