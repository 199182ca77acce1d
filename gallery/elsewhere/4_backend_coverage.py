"""
What a backend must cover
=========================

A *backend* is whatever finally runs a graph: a kernel library, a compiler, a translator
to another format. ATen has thousands of operators, and nobody who writes a backend
starts with all of them. Which ones does a given model need?

On this page you will:

* get the ATen graph of any model and list its operators;
* do so for a small GPT-2 and for the guide's LSTM;
* check each operator against Core ATen, the ONNX exporter and the portable kernels;
* change the answer, without changing the model, by editing the decomposition table;
* account for every entry of a published list of GPT-2's operators.
"""

# sphinx_gallery_requires = ["onnx", "onnxscript"]
# sphinx_gallery_thumbnail_flow = ["GPT-2 and LSTM", "ATen graph", "operator list"]

# %%
# Two models
# ----------
#
# One is the guide's LSTM. The other is GPT-2, the language model, in plain PyTorch.
# Operators depend on a model's structure and not on its size or its training, so two
# narrow blocks with random weights will do.

import math

import torch
from torch import nn

import optrail.example
from optrail.guide import Dump, Table, must_fail, quiet, show

quiet()
WORDS, CONTEXT, WIDTH, HEADS = 50, 8, 16, 2


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.register_buffer("past", torch.ones(CONTEXT, CONTEXT).tril().bool())

    def forward(self, x, mask):
        batch, length, _ = x.shape
        # Attention: each position takes a weighted mean of itself and earlier ones.
        q, k, v = (
            part.view(batch, length, HEADS, -1).permute(0, 2, 1, 3)
            for part in self.qkv(self.norm1(x)).split(WIDTH, dim=2)
        )
        scores = q @ k.transpose(-1, -2) / math.sqrt(WIDTH // HEADS)
        scores = torch.where(self.past[:length, :length], scores, torch.full((), -1e9))
        if mask is not None:  # 1 for a word, 0 for padding.
            scores = scores + (1.0 - mask.view(batch, 1, 1, length)) * -1e9
        mean = (scores.softmax(-1) @ v).permute(0, 2, 1, 3).reshape(x.shape)
        x = x + self.mix(mean)
        # Two linear layers around GPT-2's activation, GELU, in its tanh form.
        u = self.up(self.norm2(x))
        gate = torch.tanh(math.sqrt(2 / math.pi) * (u + 0.044715 * u**3))
        return x + self.down(0.5 * u * (1 + gate))


class GPT2(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        self.positions = nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.ModuleList([Block(), Block()])
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, tokens, mask=None):
        places = torch.arange(tokens.shape[1]).unsqueeze(0)
        x = self.words(tokens) + self.positions(places)
        for block in self.blocks:
            x = block(x, mask)
        return nn.functional.linear(self.norm(x), self.words.weight)


lstm = optrail.example.trained_lstm().eval()
torch.manual_seed(0)
gpt2 = GPT2().eval()
tokens = torch.randint(WORDS, (1, 6))
models = {"GPT-2": (gpt2, (tokens,)), "LSTM": (lstm, (torch.randn(1, 5, 1),))}

# %%
# Get an ATen graph
# -----------------
#
# ``torch.export.export`` takes a model and a tuple of example arguments, and returns a
# program whose graph has one node for each operator call.

exported = {name: torch.export.export(*model) for name, model in models.items()}

nodes = [node for node in exported["GPT-2"].graph.nodes if node.op == "call_function"]
lines = [f"{node.name} = {node.target}" for node in nodes[:8]]
show(Dump("\n".join(lines), title="GPT-2's first operator calls", language="python"))

# %%
# A node's ``target`` is its operator. The last part of the name is the *overload*: one
# of the operator's signatures, such as ``add.Tensor`` or ``add.Scalar``. A backend
# implements overloads, so those are what we count. This function works on any exported
# program, and needs only PyTorch.

from collections import Counter


def operators(program):
    """Count the operator calls in a program or a graph module, branches included."""
    root = getattr(program, "graph_module", program)
    return Counter(
        f"{node.target.namespace}::{node.target.__name__}"
        for module in root.modules()
        if isinstance(module, torch.fx.GraphModule)
        for node in module.graph.nodes
        if isinstance(node.target, torch._ops.OpOverload)
    )


for name, program in exported.items():
    counts = operators(program)
    print(f"{name}: {counts.total()} calls to {len(counts)} operators")

# %%
# It skips nodes that need no kernel: inputs, outputs, and the ``getitem`` that picks
# one of an operator's several results.
#
# Who covers them?
# ----------------
#
# We put three questions to each operator. Is it in :term:`Core ATen`, the subset that
# PyTorch asks backends to implement? Does the ONNX exporter have a translation for it?
# Is it among ExecuTorch's :term:`portable kernels`? ``optrail.operator_facts`` gives
# the same answers as the :doc:`operator catalogue </catalogue>`.

import functools


@functools.cache
def covered(name):
    facts = optrail.operator_facts(name)
    return {
        "Core": facts.core,
        "ONNX": facts.onnx,
        "Portable": "portable" in facts.lists,
    }


def gaps(names, question):
    return sorted(name for name in names if not covered(name)[question])


def short(name):
    return name.removeprefix("aten::").removesuffix(".default")


def coverage(programs, title):
    counts = [operators(program) for program in programs.values()]
    rows = [
        (f"`{short(name)}`", *(c[name] or "" for c in counts), *covered(name).values())
        for name in sorted(set().union(*counts))
    ]
    return Table(["Operator", *programs, "Core", "ONNX", "Portable"], rows, title=title)


show(coverage(exported, "Calls, as exported"))

as_written = {f"aten::{n}" for n in ("linear.default", "softmax.int", "lstm.input")}
assert all(
    covered(name) == {"Core": False, "ONNX": True, "Portable": False}
    for name in as_written
)
assert as_written < set(operators(exported["GPT-2"]) + operators(exported["LSTM"]))

# %%
# This graph is close to the source code: ``linear``, ``softmax`` and ``lstm`` appear as
# written. The ONNX exporter translates them at this level. They are not Core ATen and
# have no portable kernel, but that is no obstacle, because each is a
# :term:`composite operator` and can be rewritten in simpler ones.
#
# Decompose to Core ATen
# ----------------------
#
# ``run_decompositions()`` does the rewriting, as in :doc:`../follow/2_decompose`.

core = {name: program.run_decompositions() for name, program in exported.items()}
show(coverage(core, "Calls, after the default decompositions"))

in_gpt2, in_lstm = (set(operators(program)) for program in core.values())
needed = in_gpt2 | in_lstm
print(f"GPT-2 needs {len(in_gpt2)}, the LSTM {len(in_lstm)}, in all {len(needed)}.")
print("Only the LSTM:", ", ".join(map(short, sorted(in_lstm - in_gpt2))))
print("No ONNX translation:", ", ".join(map(short, gaps(needed, "ONNX"))) or "none")

assert not gaps(needed, "Core") and not gaps(needed, "Portable")
assert gaps(needed, "ONNX") == ["aten::squeeze.dims"]
assert len(needed) == 24
assert len(in_lstm & in_gpt2) > len(in_lstm) / 2

# %%
# This table is the answer for a backend that takes Core ATen: 24 operators are enough
# for both models. All are Core ATen and all have a portable kernel. The two models look
# nothing alike, yet a backend that runs GPT-2 already has most of what the LSTM needs.
#
# The three columns are independent facts. ``squeeze.dims`` is Core ATen, yet the ONNX
# exporter has no direct translation for it; that does no harm here, since it comes from
# unrolling the LSTM, which :doc:`the exporter never does <1_onnx>`. And the
# :doc:`catalogue </catalogue>` shows Core operators that have no portable kernel.
#
# A table of names is a prediction. To check it for ExecuTorch, lower each model and ask
# the finished ``.pte`` file which kernels it calls.

from executorch.exir import to_edge

portable = optrail.kernel_list("portable")
changes = {}
for name, program in exported.items():
    kernels = set(optrail.read_pte(to_edge(program).to_executorch().buffer).operators)
    # A .pte calls each operator's "out variant", which writes into a given tensor.
    predicted = {optrail.operator_facts(n).out_variant for n in operators(core[name])}
    print(f"{name}: {len(predicted)} kernels predicted, {len(kernels)} called")
    for kernel in sorted(kernels ^ predicted):
        print("  not predicted:" if kernel in kernels else "  not called:   ", kernel)
    assert all(kernel in portable for kernel in kernels)
    changes[name] = kernels ^ predicted

assert changes["LSTM"] == {"aten::view_copy.out"}
assert changes["GPT-2"] == {
    "aten::clone.out",
    "dim_order_ops::_clone_dim_order.out",
    "dim_order_ops::_to_dim_order_copy.out",
}

# %%
# Every kernel is portable, and the prediction is close but not exact, because lowering
# goes on rewriting. The LSTM's views need no kernel. GPT-2's ``clone`` becomes
# ExecuTorch's own version, and a cast appears, to make a float of the ``1`` in
# ``1 + gate``. Plan with the Core ATen list, and build from the ``.pte``'s.
#
# The table changes the answer
# ----------------------------
#
# ``run_decompositions`` takes a *decomposition table*, a mapping from each operator to
# the function that replaces it. The default is only one choice. **Remove** an entry,
# and that operator stays whole, for a backend that has a fast kernel for it. **Add**
# one, and even a Core operator is broken up, for a backend that lacks it.

from torch._decomp import get_decompositions

aten = torch.ops.aten


def decomposition_table(keep=(), split=()):
    table = torch.export.default_decompositions()
    for operator in keep:
        del table[operator]
    table.update(get_decompositions(split))
    return table


LAYERS = [aten.lstm.input, aten.linear.default, aten.layer_norm.default]
tables = {
    "Empty": {},
    "Keep layers": decomposition_table(keep=LAYERS),
    "Default": decomposition_table(),
    "Split softmax": decomposition_table(split=[aten._softmax]),
}

found = {}
for name, (model, args) in models.items():
    rows = []
    for label, table in tables.items():
        program = exported[name].run_decompositions(table)
        torch.testing.assert_close(program.module()(*args), model(*args))
        counts = found[name, label] = operators(program)
        lacking = [len(gaps(counts, question)) for question in ("Core", "Portable")]
        rows.append((label, counts.total(), len(counts), *lacking))
    headers = ["Table", "Calls", "Operators", "Not Core", "Not portable"]
    show(Table(headers, rows, title=name))

before, after = (set(found["GPT-2", label]) for label in ("Default", "Split softmax"))
print("Splitting softmax adds:", ", ".join(map(short, sorted(after - before))))

assert before - after == {"aten::_softmax.default"} and len(after) > len(before)
assert found["LSTM", "Keep layers"]["aten::lstm.input"] == 1
assert "aten::lstm.input" in gaps(found["LSTM", "Keep layers"], "Portable")
assert found["LSTM", "Default"].total() > 10 * found["LSTM", "Keep layers"].total()

# %%
# Every row computes the same function; the loop checked each against the model. (Even
# an empty table changes a little: it removes in-place operators and settles which
# reshapes must copy.) What moves is the burden.
#
# Keeping the layers shrinks the LSTM's graph more than tenfold, but the backend must
# then supply an LSTM, as ONNX does and the portable library does not. Splitting softmax
# makes the list *longer*, but of simpler operators, which other decompositions can
# share.
#
# So "the operators of a model" is not a property of the model alone. It belongs to the
# model and a table together.
#
# Compare with a published list
# -----------------------------
#
# When the ONNX Script project began to translate ATen, it kept a
# `list of some 400 operators <https://github.com/microsoft/onnxscript/issues/258>`__
# and marked those that GPT-2 used. It names operators without their overloads.

import textwrap

PUBLISHED = {
    "add", "addmm", "amax", "arange", "bmm", "clone", "detach", "div", "embedding",
    "exp", "expand", "full", "mul", "native_layer_norm", "permute", "pow", "rsub",
    "slice", "split", "sub", "sum", "tanh", "transpose", "unsqueeze", "view", "where",
}  # fmt: skip


def compare(counts):
    ours = {short(name).partition(".")[0] for name in counts}
    print(f"{len(ours & PUBLISHED)} of the {len(PUBLISHED)} published operators")
    for label, names in (
        ("Only theirs", PUBLISHED - ours),
        ("Only ours", ours - PUBLISHED),
    ):
        print(textwrap.fill(f"{label}: {', '.join(sorted(names)) or 'none'}", 80))
    return PUBLISHED - ours, ours - PUBLISHED


theirs, ours = compare(found["GPT-2", "Default"])
assert (len(PUBLISHED), len(theirs)) == (26, 8)
assert ours == {"_softmax", "mm", "split_with_sizes"}

# %%
# With today's default table we meet 18 of the 26. Most of the rest look familiar:
# ``amax``, ``sub``, ``exp`` and ``sum`` are the pieces of a softmax. ``transpose`` and
# ``split`` are operators that the default table turns into ``permute`` and
# ``split_with_sizes``. So split the first and keep the other two.

older = decomposition_table(
    keep=[aten.transpose.int, aten.split.Tensor], split=[aten._softmax]
)
theirs, ours = compare(operators(exported["GPT-2"].run_decompositions(older)))
assert (theirs, ours) == ({"detach", "rsub"}, {"mm"})

# %%
# Now we meet 24. Our one extra, ``mm``, is the last projection onto the vocabulary,
# which has no bias. No table will supply the other two, for they have other causes.
#
# The inputs change it too
# ------------------------
#
# A graph records one path through the Python code. We gave GPT-2 no padding mask, so
# the line that applies one never ran. Give it one, and keep ``rsub``, the "reversed"
# subtraction that ``1.0 - mask`` calls.

mask = torch.tensor([[1.0, 1.0, 1.0, 1.0, 0.0, 0.0]])
del older[aten.rsub.Scalar]
masked = torch.export.export(gpt2, (tokens, mask)).run_decompositions(older)

theirs, ours = compare(operators(masked))
assert theirs == {"detach"}

# %%
# That makes 25. Export each way in which you will call the model, and take the union.
#
# Record a run instead
# --------------------
#
# The last one, ``detach``, computes nothing. Autograd calls it when it saves a result
# for the backward pass, so it belongs to a real run and not to an exported graph.
# ``make_fx`` gives the graph of a real run: it calls any function, records the
# operators, and takes a decomposition table too.

from torch.fx.experimental.proxy_tensor import make_fx

del older[aten.detach.default]


def record(function, *args):
    # Without the private flag, make_fx refuses code that reads a tensor's value.
    tracer = make_fx(function, dict(older.items()), _error_on_data_dependent_ops=False)
    return set(operators(tracer(*args)))


forward = record(gpt2, tokens, mask)
theirs, ours = compare(forward)
assert (theirs, ours) == (set(), {"mm"})

with torch.no_grad():
    assert "aten::detach.default" not in record(gpt2, tokens, mask)

# %%
# All 26. The published list and our first one describe the same network. They differ in
# the table, the inputs and the way the graph was captured.
#
# When export refuses, and for training
# -------------------------------------
#
# Recording is also the way to an ATen graph when export fails. Export needs one graph
# that holds for every input of the example's shape. So it refuses Python code that
# branches on the *values* in a tensor, like this loop that writes until a stop word.

import contextlib
import io
import logging


class Generate(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens):
        while tokens.shape[1] < CONTEXT and tokens[0, -1] != 0:
            word = self.model(tokens)[:, -1:].argmax(-1)
            tokens = torch.cat([tokens, word], dim=1)
        return tokens


with (
    must_fail("Could not guard on data-dependent expression"),
    contextlib.ExitStack() as stack,
):
    # Hide the partial graph and the log line that come with this error.
    stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
    stack.callback(logging.disable, logging.root.manager.disable)
    logging.disable(logging.WARNING)
    torch.export.export(Generate(gpt2), (tokens,))

# %%
# To deploy this, export only the model inside the loop, as we did above. To learn its
# operators, record it. The same goes for a training step, backward pass included.


def training_step(tokens, mask):
    scores = gpt2(tokens, mask)[0, :-1]
    loss = nn.functional.cross_entropy(scores, tokens[0, 1:])
    return torch.autograd.grad(loss, list(gpt2.parameters()))


generating = record(Generate(gpt2), tokens) - forward
training = record(training_step, tokens, mask) - forward

for label, names in ("Generating", generating), ("Training", training):
    text = f"{label} adds {len(names)}: {', '.join(sorted(map(short, names)))}"
    print(textwrap.fill(text, 80, subsequent_indent="    "))

assert {"aten::argmax.default", "aten::_local_scalar_dense.default"} < generating
assert len(training) > len(forward) / 2

# %%
# Generating adds a few operators; ``_local_scalar_dense`` is the one that hands a
# tensor's value to Python for the ``while``. Training lengthens the list by more than
# half. A recording holds only the path that this one run took, so use it to list
# operators, and never as a program to deploy.
#
# What to remember
# ----------------
#
# * ``torch.export.export(model, args)`` gives an ATen graph, and
#   ``.run_decompositions()`` takes it to Core ATen. ``make_fx`` records what will not
#   export.
# * A list of operators means something only with its decomposition table, its inputs
#   and its way of capture.
# * To start a backend, cover the Core ATen operators of the models that you care about.
#   Then keep larger operators whole, one at a time, where you have a faster kernel.
# * A covered name is necessary, not sufficient: a kernel can still reject a data type
#   or a shape. Run the result and compare it with PyTorch.
#
# ``optrail inspect`` lists the operators of your own model, and ``optrail why`` looks
# one up.
