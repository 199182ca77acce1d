"""
The whole script
================

This script takes an LSTM from PyTorch to ExecuTorch. It trains the model, lists its
:term:`operators <operator>` at every stage, looks them up in ``functions.yaml``, and
saves ``model.pte``. The script needs only torch, Lightning and executorch. If you have
an older script that calls ``export_for_training``, the comments ``CHANGED`` and ``NEW``
mark the lines that differ from yours.
"""

# sphinx_gallery_thumbnail_flow = ["train", "export", "model.pte"]

# %%
# Train
# -----

# sphinx_gallery_start_ignore
import contextlib
import io
import logging
import warnings

# The last section explains these. They hold paths, which do not belong on a page.
warnings.filterwarnings("ignore", ".*(many workers|available but not used)")
warnings.filterwarnings("ignore", ".*(_flat_weights|LeafSpec|API is experimental)")
LOGGERS = ["pytorch_lightning.utilities.rank_zero", "torchao", "torchao.kernel.intmm"]
LOGGERS += ["torch.utils._pytree", "executorch.exir.pass_manager"]


def only_errors(record):
    return record.levelno >= logging.ERROR


for name in LOGGERS:
    logging.getLogger(name).addFilter(only_errors)
# sphinx_gallery_end_ignore
import pytorch_lightning as pl
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

INPUTS, UNITS = 1, 3


class SimpleLSTM(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(input_size=INPUTS, hidden_size=UNITS, batch_first=True)

    def forward(self, x):
        return self.lstm(x)[0]

    def training_step(self, batch, batch_idx):
        x, y = batch
        return nn.functional.mse_loss(self(x)[:, -1], y)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


torch.manual_seed(0)
data = TensorDataset(torch.randn(10, 5, INPUTS), torch.randn(10, UNITS))
model = SimpleLSTM()
trainer = pl.Trainer(max_epochs=5, accelerator="cpu", barebones=True)
trainer.fit(model, DataLoader(data, batch_size=3))

# %%
# Export, and list the ATen operators
# -----------------------------------
# Exporting records the model as a graph, which is a list of :term:`nodes <node>`. If a
# node calls an operator, its ``target`` is that operator. Code under
# ``torch.no_grad()``, and each branch of a ``torch.cond``, goes into a subgraph, so
# ``operators()`` below reads the subgraphs too.

x = torch.randn(1, 5, INPUTS)
model.eval()  # CHANGED: leave training mode first.
# CHANGED: one call to export(), with no export_for_training() before it.
# CHANGED: export the model that you trained, not a new SimpleLSTM().
exported = torch.export.export(model, (x,))


# NEW: the operators of any stage's graph.
def operators(program):
    graphs = [module.graph for module in program.graph_module.modules()]
    targets = [node.target for graph in graphs for node in graph.nodes]
    return sorted({t.name() for t in targets if hasattr(t, "namespace")})


print("ATen:", *operators(exported))
# sphinx_gallery_start_ignore
assert operators(exported) == ["aten::lstm.input", "aten::zeros"]
assert trainer.global_step == 20
# sphinx_gallery_end_ignore

# %%
# This :term:`ATen` graph does have an LSTM operator, but no device runs this graph.
#
# Lower it, and list them again
# -----------------------------
# :term:`Lowering <lowering>` takes the graph through two more stages, and then writes
# the program that ExecuTorch runs.

import textwrap

from executorch import exir

edge = exir.to_edge(exported)

# NEW: to_edge() decomposes by itself. This call is only to see the result.
core = exported.run_decompositions()
for stage, graph in {"Core ATen": core, "Edge": edge.exported_program()}.items():
    print(textwrap.fill(f"{stage}: {' '.join(operators(graph))}"), end="\n\n")
# sphinx_gallery_start_ignore
for graph in (core, edge.exported_program()):
    assert any("sigmoid" in name for name in operators(graph))
    assert not any("lstm" in name for name in operators(graph))
# sphinx_gallery_end_ignore

program = edge.to_executorch()

# %%
# The LSTM operator is gone: it was :term:`decomposed <decomposition>` into simpler
# :term:`Core ATen` operators. :term:`Edge` then renamed some of those, such as ``view``
# to ``view_copy``. List Edge's operators before you call ``to_executorch()``, because
# that call rewrites the Edge graph in place.
#
# Look up the file's operators
# ----------------------------
# A kernel is the code that computes an operator on a device. Only the operators in the
# final ``.pte`` file need kernels. The code below looks each of those operators up in
# the portable :term:`kernel list`, which is installed with executorch.

from importlib.resources import files

import yaml  # It comes with executorch.

# CHANGED: read kernels/portable/functions.yaml, not kernels/aten/functions.yaml.
entries = yaml.safe_load(
    (files("executorch") / "kernels/portable/functions.yaml").read_text()
)
kernels = {}
for entry in entries:
    name = entry.get("op") or entry["func"].partition("(")[0]
    kernels[name if "::" in name else f"aten::{name}"] = entry["kernels"][0]

# CHANGED: look up the operators of the .pte, not those of the ATen graph.
for operator in program.executorch_program.execution_plan[0].operators:
    name = f"{operator.name}.{operator.overload}".rstrip(".")
    print(f"{name:33}", kernels[name]["kernel_name"] if name in kernels else "MISSING")
    # sphinx_gallery_start_ignore
    assert name in kernels
    # sphinx_gallery_end_ignore
# sphinx_gallery_start_ignore
assert not any("lstm" in name for name in kernels)
# sphinx_gallery_end_ignore

# %%
# Every operator has a :term:`kernel`. Another model may also call operators that are
# built into the runtime, such as ``executorch_prim::et_view``. Those are in no kernel
# list, so this loop would wrongly print ``MISSING`` for them.
# :doc:`optrail inspect </inspect>` knows which operators are built in.
#
# Save it, and check the file
# ---------------------------

from executorch.runtime import Runtime

with open("model.pte", "wb") as file:
    program.write_to_file(file)
# sphinx_gallery_start_ignore
# The first run in a process logs what it finds out about this computer's cores.
with contextlib.redirect_stderr(io.StringIO()):
    first = Runtime.get().load_program("model.pte")
    first.load_method("forward").execute([x])
# sphinx_gallery_end_ignore

# NEW: run the saved file, and compare it with the trained model.
saved = Runtime.get().load_program("model.pte")
(y,) = saved.load_method("forward").execute([x])
print("model.pte matches the model:", torch.allclose(y, model(x), atol=1e-6))
# sphinx_gallery_start_ignore
assert torch.allclose(y, model(x), atol=1e-6)
# sphinx_gallery_end_ignore

# %%
# What about to_edge_transform_and_lower?
# ---------------------------------------
# Many examples call this function in place of ``to_edge``. It does the same work, and
# takes two more optional arguments: your own graph passes, and a ``partitioner``. A
# partitioner hands some operators to a :term:`delegate`, and those operators then need
# no kernel from ``functions.yaml``. If you give no passes and no partitioner, you get
# the same file as from ``to_edge``:

other = exir.to_edge_transform_and_lower(exported).to_executorch()
print("The same bytes:", other.buffer == program.buffer)
# sphinx_gallery_start_ignore
assert other.buffer == program.buffer
for name in LOGGERS:
    logging.getLogger(name).removeFilter(only_errors)
# sphinx_gallery_end_ignore

# %%
# The warnings
# ------------
# When you run the script, it also prints the warnings below. All of them are harmless.
#
# ``The tensor attributes self.lstm._flat_weights[0], ... were assigned during export``
#     ``export`` swaps the weights for stand-ins while it traces, and ``nn.LSTM`` then
#     rebuilds its list of them. The weights are exported correctly, so do not register
#     them as buffers.
#
# ``isinstance(treespec, LeafSpec) ... is deprecated``
#     PyTorch and Lightning use a deprecated class of PyTorch.
#
# ``Failed to load ... torchao``, and ``is an Enum subclass``
#     executorch imports a quantization library, which this model does not use.
#
# ``[cpuinfo_utils.cpp ...``
#     The runtime probes your computer's cores.
#
# Lightning may also suggest more ``DataLoader`` workers, which ten short recordings do
# not need.
#
# The next tutorials go through the same stages one at a time, starting with
# :doc:`the ATen graph <1_export>`.
