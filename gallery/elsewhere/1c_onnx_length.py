"""
One ONNX file for any length
============================

**Clear the LSTM operator's cache, and swap in its while_loop decomposition.** If you
only ask for a dynamic sequence length, the export succeeds, but the file may still
serve only the length of your example.

You will use that recipe, and then see the two ways to fail without it.
"""

# sphinx_gallery_requires = ["onnx", "onnxscript", "onnxruntime"]
# sphinx_gallery_thumbnail_flow = ["5 steps", "any length"]

# %%
# The recipe
# ----------
#
# Nothing in :doc:`the LSTM node <1_onnx>` depends on the number of steps, so one file
# should serve sequences of any length. You ask for that with ``dynamic_shapes``. We try
# it on the usual form of a real model, an LSTM with a linear layer after it.

import warnings

import torch
from torch import nn
from torch.export._patches import register_lstm_while_loop_decomposition

from optrail.guide import must_fail, quiet

quiet()
torch.manual_seed(0)


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(1, 3, batch_first=True)
        self.head = nn.Linear(3, 1)

    def forward(self, x):
        return self.head(self.lstm(x)[0])


def export_any_length(model, x):
    shapes = ({1: torch.export.Dim("steps")},)  # Axis 1 of the first argument.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "_check_is_size")  # About PyTorch's own code.
        program = torch.onnx.export(
            model, (x,), dynamic_shapes=shapes, dynamo=True, verbose=False
        )
    graph = program.model.graph
    print(f"input {graph.inputs[0].shape}, output {graph.outputs[0].shape}")
    return program


model, x = Forecaster().eval(), torch.randn(1, 5, 1)
cache = torch.ops.aten.lstm.input._dispatch_cache

cache.clear()  # So that the swap takes effect.
try:
    with register_lstm_while_loop_decomposition():
        program = export_any_length(model, x)
finally:
    cache.clear()  # So that later exports do not get the while_loop.


# sphinx_gallery_start_ignore
def lengths(program):
    graph = program.model.graph
    return str(graph.inputs[0].shape[1]), str(graph.outputs[0].shape[1])


assert lengths(program) == ("steps", "steps")
kinds = [node.op_type for node in program.model.graph]
assert kinds.count("LSTM") == 1 and "Loop" not in kinds
# sphinx_gallery_end_ignore

# %%
# Both the input and the output are declared with ``steps``. Run the file in ONNX
# Runtime at other lengths, and compare it with PyTorch.

import onnxruntime


def run(program, x):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Errors are raised, so do not log them as well.
    file = program.model_proto.SerializeToString()
    (y,) = onnxruntime.InferenceSession(file, options).run(None, {"x": x.numpy()})
    return torch.from_numpy(y)


for steps in (1, 5, 9, 200):
    sample = torch.randn(1, steps, 1)
    error = (run(program, sample) - model(sample)).abs().max()
    print(f"length {steps:3}: largest difference {error:.0e}")
    # sphinx_gallery_start_ignore
    assert error < 1e-6 and run(program, sample).shape == (1, steps, 1)
    # sphinx_gallery_end_ignore

# %%
# One file serves every length. It still holds one ``LSTM`` node and no loop.
#
# Why it is needed
# ----------------
#
# Even when ``aten::lstm.input`` stays in the graph, export needs the shape of its
# result, and finds it by running the operator's :term:`decomposition` on tensors that
# have shapes but no data. That decomposition is a Python ``for`` loop over the steps,
# and running it pins their number.
#
# The exporter knows this. When you pass ``dynamic_shapes``, it swaps in a second
# decomposition, written with ``while_loop``, that leaves the length open. Here is what
# that gives for the first export in a process.

plain = export_any_length(model, x)

# sphinx_gallery_start_ignore
if torch.__version__ < "2.14":
    assert lengths(plain) == ("steps", "5")
    with must_fail("Non-zero status code returned while running Reshape node"):
        run(plain, torch.randn(1, 9, 1))
elif torch.__version__ >= "2.15":
    assert lengths(plain) == ("steps", "steps")
torch.testing.assert_close(run(plain, x), model(x), atol=1e-6, rtol=0)
# sphinx_gallery_end_ignore

# %%
# With PyTorch 2.13 this file is wrong, and hard to catch. Its input looks right, and a
# test at five steps passes, but the output is declared as five steps long, and nine
# steps give an error. The exporter's swap covers only its first stage, the capture. Its
# second stage traces the graph again, with the ``for`` loop back in place. ONNX Runtime
# trusts the declared shapes when it optimises the linear layer, and the error comes
# from a ``Reshape`` that you never wrote. The recipe makes the swap around both stages.
#
# PyTorch 2.15 gets this first export right. It still has the next trap.
#
# Why the cache matters
# ---------------------
#
# An operator caches the function that it used last. Start afresh, export once at a
# fixed length, and then ask for a dynamic one.

cache.clear()
torch.export.export(model, (x,))
print("cached:", [f.__name__ for f in cache.values() if callable(f)])
# sphinx_gallery_start_ignore
assert [f.__name__ for f in cache.values() if callable(f)] == ["lstm_impl"]
# sphinx_gallery_end_ignore
fixed = export_any_length(model, x)

with must_fail("Got invalid dimensions for input"):
    run(fixed, torch.randn(1, 9, 1))

# sphinx_gallery_start_ignore
assert lengths(fixed) == ("5", "5")
# sphinx_gallery_end_ignore

# %%
# ``lstm_impl`` is the ``for`` loop, so this time the swap had no effect at all: the
# file takes five steps and no other number. An earlier export of any LSTM at a fixed
# length, in the same process, does this.
#
# ``_dispatch_cache`` and ``_patches`` are private to PyTorch and may move. Whatever
# the version, read the declared shapes of the *outputs*, and run the file at a length
# that you did not export with.
