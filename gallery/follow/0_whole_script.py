"""
The whole script
================

You will train an LSTM with Lightning, list its operators at every stage, look them up
in ``functions.yaml``, and save ``model.pte``. The script needs only torch, Lightning
and executorch. A comment that begins ``CHANGED`` or ``NEW`` marks each place where it
differs from the older workflow, which called ``export_for_training``.
"""

# sphinx_gallery_thumbnail_flow = ["train", "export", "model.pte"]

# %%
# Train
# -----
# One ``nn.LSTM`` learns from ten random sequences of five steps. Nothing here changes.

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


class SimpleLSTM(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(input_size=1, hidden_size=3, batch_first=True)

    def forward(self, x):
        return self.lstm(x)[0]

    def training_step(self, batch, batch_idx):
        x, y = batch
        return nn.functional.mse_loss(self(x)[:, -1], y)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


torch.manual_seed(0)
data = TensorDataset(torch.randn(10, 5, 1), torch.randn(10, 3))
model = SimpleLSTM()
trainer = pl.Trainer(max_epochs=5, accelerator="cpu", barebones=True)
trainer.fit(model, DataLoader(data, batch_size=3))

# %%
# Export, and list the ATen operators
# -----------------------------------
# A graph is a list of :term:`nodes <node>`, and the ``target`` of a node that calls
# something is its :term:`operator`.

x = torch.randn(1, 5, 1)
model.eval()  # CHANGED: leave training mode first.
# CHANGED: one call to export(), with no export_for_training() before it.
# CHANGED: export the model that you trained, not a new SimpleLSTM().
exported = torch.export.export(model, (x,))


# NEW: the operators of any stage's graph.
def operators(program):
    targets = (node.target for node in program.graph.nodes)
    return sorted({t.name() for t in targets if hasattr(t, "namespace")})


print("ATen:", *operators(exported))
# sphinx_gallery_start_ignore
assert operators(exported) == ["aten::lstm.input", "aten::zeros"]
assert trainer.global_step == 20
# sphinx_gallery_end_ignore

# %%
# This is the :term:`ATen` graph, and it does hold an LSTM operator. It is the first of
# four forms, though, and no device runs it.
#
# Lower it, and list them again
# -----------------------------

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
# The LSTM is gone. :term:`Decomposition <decomposition>` has written it out in the
# simpler operators of :term:`Core ATen`, and :term:`Edge` has renamed some of those.
# List them before ``to_executorch()``, which rewrites the Edge graph in place.
#
# Look up the file's operators
# ----------------------------
# The names that count are those of the last stage. The executorch package includes the
# :term:`kernel list` to find them in.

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
# Each has a :term:`kernel`, so the LSTM needs none of its own. Other models may also
# call a few operators that are built into the runtime and are in no list, such as
# ``executorch_prim::et_view``. :doc:`optrail inspect </inspect>` knows those.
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
# ``model.pte`` is now in the folder where you ran the script.
#
# What about to_edge_transform_and_lower?
# ---------------------------------------
# ExecuTorch's examples often call that in place of ``to_edge``. It does the same, and
# can also run your own passes and hand parts of the graph to a :term:`delegate`. With
# no ``partitioner`` and no passes it gives the same file.

other = exir.to_edge_transform_and_lower(exported).to_executorch()
print("The same bytes:", other.buffer == program.buffer)
# sphinx_gallery_start_ignore
assert other.buffer == program.buffer
for name in LOGGERS:
    logging.getLogger(name).removeFilter(only_errors)
# sphinx_gallery_end_ignore

# %%
# With a partitioner, what a delegate takes over leaves the operator list, since it
# needs no kernel. This guide uses none.
#
# The warnings
# ------------
# A real run prints several messages that this page leaves out. None of them changes the
# file, as the comparison above shows.
#
# ``The tensor attributes self.lstm._flat_weights[0], ... were assigned during export``
#     ``nn.LSTM`` keeps a list of its own weights, and renews that list when ``export``
#     swaps the weights for stand-ins. The weights are exported as usual, so do not
#     register them as buffers.
#
# ``isinstance(treespec, LeafSpec) ... is deprecated``
#     PyTorch and Lightning use a class that PyTorch is retiring. Your code does not.
#
# ``Failed to load ... torchao``, and ``is an Enum subclass``
#     executorch imports torchao, a quantization library, which looks for its GPU code
#     and registers its types. This model uses neither.
#
# ``[cpuinfo_utils.cpp ...``
#     The runtime asks about your computer's cores, in files that only some have.
#
# Lightning also reports on its settings and your hardware. With many cores, it
# suggests more workers for the ``DataLoader``, which ten samples do not need.
#
# The next tutorials go through these stages slowly, beginning with
# :doc:`the ATen graph <1_export>`.
