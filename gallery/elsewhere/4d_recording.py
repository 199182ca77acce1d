"""
When export refuses, record a run
=================================

The usual way to :doc:`list a model's operators <4_backend_coverage>` is to export the
model and read its graph. But ``torch.export`` refuses some code, such as a loop whose
end depends on the data.

**For such code, use make_fx.** This PyTorch function runs any Python function once, and
records each :term:`operator` that ran. This page uses it to list the operators of a
loop that generates text, and of a training step.
"""

# sphinx_gallery_thumbnail_flow = ["any function", "make_fx", "operator list"]

# %%
# A loop that will not export
# ---------------------------
#
# ``torch.export`` must produce one graph that is right for every input of the example's
# shape. So it refuses code in which an ``if`` or a ``while`` depends on a tensor's
# values. The loop below asks a small GPT-2 language model for one token after another,
# and stops early if it gets the token 0. That test of a token's value makes the export
# fail.
#
# To deploy a loop like this one, export only the model inside it, and write the loop in
# your application.

import contextlib
import io
import logging

import torch

import optrail.example
from optrail.guide import must_fail, quiet

quiet()
gpt2, (tokens,) = optrail.example.small_gpt2()


class Generate(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens):
        while tokens.shape[1] < 8 and tokens[0, -1] != 0:
            word = self.model(tokens)[:, -1:].argmax(-1)
            tokens = torch.cat([tokens, word], dim=1)
        return tokens


logging.disable(logging.WARNING)  # A log line and a partial graph come with the error.
with (
    must_fail("Could not guard on data-dependent expression"),
    contextlib.redirect_stderr(io.StringIO()),
):
    torch.export.export(Generate(gpt2), (tokens,))
logging.disable(logging.NOTSET)

# %%
# Record it
# ---------
#
# ``make_fx`` follows whichever path the example input takes, so the loop is no
# obstacle. We give it PyTorch's default
# :doc:`decomposition table <4b_decomposition_table>`, so that it rewrites complex
# operators as simpler ones, as it would for a backend. We record three functions: the
# model alone, the loop that generates text, and a training step that computes
# gradients.

import textwrap

from torch.fx.experimental.proxy_tensor import make_fx

table = dict(torch.export.default_decompositions().items())


def record(function):
    # Without the private flag, make_fx refuses code that reads a tensor's value.
    graph = make_fx(function, table, _error_on_data_dependent_ops=False)(tokens).graph
    targets = {str(node.target) for node in graph.nodes}
    return {name.removeprefix("aten.") for name in targets if name.startswith("aten.")}


def training_step(tokens):
    loss = torch.nn.functional.cross_entropy(gpt2(tokens)[0, :-1], tokens[0, 1:])
    return torch.autograd.grad(loss, list(gpt2.parameters()))


forward = record(lambda tokens: gpt2(tokens))
generating = record(Generate(gpt2)) - forward
training = record(training_step) - forward

print(f"The model alone calls {len(forward)} operators.")
for label, names in ("Generating", generating), ("Training", training):
    text = f"{label} adds {len(names)}: {', '.join(sorted(names))}"
    print(textwrap.fill(text, 80, subsequent_indent="    "))

# sphinx_gallery_start_ignore
assert {"argmax.default", "_local_scalar_dense.default"} < generating
assert "alias.default" in forward
assert len(training) > len(forward) / 2
# sphinx_gallery_end_ignore

# %%
# A recorded run of the model alone also has ``alias``, an operator that computes
# nothing. An exported graph leaves it out, which is why the earlier pages count one
# operator fewer.
#
# Generating text adds only a few operators. One of them, ``_local_scalar_dense``, hands
# a tensor's value to Python, so that the ``while`` can test it. Training adds many
# more, to compute the loss and the gradients.
#
# Use a graph from ``make_fx`` only to list operators, and never deploy it. It holds
# only the path that this one run took, so it can be wrong for another input.
