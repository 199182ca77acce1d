"""
What a backend must cover
=========================

**To run a model, cover the Core ATen operators of its decomposed graph.** For a small
GPT-2 and the guide's LSTM together, that is 24 of ATen's thousands.

A *backend* is whatever finally runs a graph: a kernel library, a compiler, a translator
to another format. You will list any model's operators, and check them against three.
"""

# sphinx_gallery_requires = ["onnx", "onnxscript"]
# sphinx_gallery_thumbnail_flow = ["GPT-2 and LSTM", "ATen graph", "operator list"]

# %%
# .. _two-models:
#
# Get an ATen graph
# -----------------
#
# One model is the guide's LSTM. The other is GPT-2, the language model, in plain
# PyTorch. Operators depend on a model's structure and not on its size or its training,
# so two narrow blocks with random weights will do.
#
# ``torch.export.export`` takes a model and a tuple of example arguments, and returns a
# program whose graph has one node for each operator call.

import torch

import optrail.example
from optrail.guide import quiet

quiet()
exported = {
    "GPT-2": torch.export.export(*optrail.example.small_gpt2()),
    "LSTM": torch.export.export(*optrail.example.build()),
}

nodes = [node for node in exported["GPT-2"].graph.nodes if node.op == "call_function"]
for node in nodes[:8]:
    print(node.name, "=", node.target)

# %%
# A node's ``target`` is its operator. The last part of the name is the *overload*: one
# of the operator's signatures, such as ``add.Tensor`` or ``add.Scalar``. A backend
# implements overloads, so those are what we count. This function works on any exported
# program, and needs only PyTorch.

from collections import Counter


def operators(program):
    """Count the operator calls in a program, branches included."""
    return Counter(
        f"{node.target.namespace}::{node.target.__name__}"
        for module in program.graph_module.modules()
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

facts = optrail.operator_facts("aten::lstm.input")
print(f"Core: {facts.core}, ONNX: {facts.onnx}, Portable: {'portable' in facts.lists}")

# sphinx_gallery_start_ignore
import functools

from optrail.guide import Table, show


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
# sphinx_gallery_end_ignore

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

# sphinx_gallery_start_ignore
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
# sphinx_gallery_end_ignore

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
# Check it against the file
# -------------------------
#
# A table of names is a prediction. To check it for ExecuTorch, lower each model and ask
# the finished ``.pte`` file which kernels it calls.

from executorch.exir import to_edge

files = {name: to_edge(p).to_executorch().buffer for name, p in exported.items()}
called = {name: optrail.read_pte(file).operators for name, file in files.items()}

# sphinx_gallery_start_ignore
portable = optrail.kernel_list("portable")
changes = {}
for name in exported:
    kernels = set(called[name])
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
# sphinx_gallery_end_ignore

# %%
# Every kernel is portable, and the prediction is close but not exact, because lowering
# goes on rewriting. The LSTM's views need no kernel. GPT-2's ``clone`` becomes
# ExecuTorch's own version, and a cast appears, to make a float of the ``1`` that its
# activation adds to a ``tanh``. Plan with the Core ATen list, and build from the
# ``.pte``'s.
#
# What to remember
# ----------------
#
# A covered name is necessary, not sufficient: a kernel can still reject a data type or
# a shape. Run the result and compare it with PyTorch. ``optrail inspect`` lists the
# operators of your own model, and ``optrail why`` looks one up.
#
# .. _the-table-changes-the-answer:
#
# Once Core ATen runs, keep larger operators whole, one at a time, where you have a
# faster kernel: :doc:`4b_decomposition_table`.
#
# .. _compare-with-a-published-list:
# .. _the-inputs-change-it-too:
# .. _record-a-run-instead:
#
# Someone else's list for the same model may not be yours: :doc:`4c_published_list`.
#
# .. _when-export-refuses-and-for-training:
#
# Not every model exports: :doc:`4d_recording`.
