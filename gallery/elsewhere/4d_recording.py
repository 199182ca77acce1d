"""
When export refuses, record a run
=================================

**make_fx lists the operators of code that will not export**, and of a training step
with its backward pass. It calls any function, and records what ran.

You will list what generating text and training add to GPT-2's operators.
"""

# sphinx_gallery_thumbnail_flow = ["any function", "make_fx", "operator list"]

# %%
# A loop that will not export
# ---------------------------
#
# Export needs one graph that holds for every input of the example's shape. So it
# refuses Python code that branches on the *values* in a tensor, like this loop that
# writes until a stop word.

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


# sphinx_gallery_start_ignore
import contextlib
import io
import logging

# Hide the partial graph and the log line that come with this error.
hush = contextlib.ExitStack()
hush.enter_context(contextlib.redirect_stderr(io.StringIO()))
hush.callback(logging.disable, logging.root.manager.disable)
logging.disable(logging.WARNING)
# sphinx_gallery_end_ignore
with must_fail("Could not guard on data-dependent expression"):
    torch.export.export(Generate(gpt2), (tokens,))
# sphinx_gallery_start_ignore
hush.close()
# sphinx_gallery_end_ignore

# %%
# To deploy this, export only the model inside the loop.
#
# Record it
# ---------
#
# To learn its operators, record it. ``make_fx`` takes a
# :doc:`decomposition table <4b_decomposition_table>`, as export does.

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
assert len(training) > len(forward) / 2
# sphinx_gallery_end_ignore

# %%
# Generating adds a few operators; ``_local_scalar_dense`` is the one that hands a
# tensor's value to Python for the ``while``. Training lengthens the list by more than
# half. A recording holds only the path that this one run took, so use it to list
# operators, and never as a program to deploy.
