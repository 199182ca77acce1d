"""
The .pte file: write it and run it
==================================

A device does not run a graph. It loads a :term:`.pte` file, which is the fourth and
last :term:`stage` of a model. This tutorial makes that file for a small LSTM, lists the
operators and instructions inside it, and runs it on your computer. It starts from the
:doc:`Edge graph <3_edge>` that ``to_edge`` returns.
"""

# sphinx_gallery_thumbnail_flow = ["add.Tensor", "add.out", "model.pte"]

# %%
# Out variants
# ------------
# ``to_executorch`` turns the Edge graph into the file's contents. On the way, it
# rewrites the Edge graph in place. We want to count the Edge graph's nodes later, so we
# first take a snapshot of it with ``optrail.stage``. Then we print two lines of the
# rewritten graph.

import torch

import optrail
from optrail.guide import graph_dump, instruction_dump, quiet, show

quiet()

from executorch import exir

model, (x,) = optrail.example.build()
edge_program = exir.to_edge(torch.export.export(model, (x,)))
edge = optrail.stage(edge_program)
program = edge_program.to_executorch()

final = optrail.stage(program)
lines = graph_dump(final).text.splitlines()
first = next(i for i, line in enumerate(lines) if "sigmoid" in line)
print(*lines[first - 1 : first + 1], sep="\n")
# sphinx_gallery_start_ignore
assert "alloc" in lines[first - 1] and "sigmoid.out" in lines[first]
assert all("out" in name.rpartition(".")[2] for name in final.operators)
# sphinx_gallery_end_ignore
show(graph_dump(final, folded=True))

# %%
# In the Edge graph, ``sigmoid`` returned a new tensor, which would need memory to be
# allocated while the model runs. ``to_executorch`` replaced it with ``sigmoid.out``.
# That is an :term:`out variant`: it writes its result into a tensor that it is given as
# ``out``.
#
# The ``alloc`` line stands for that tensor. Despite its name, it runs no code on the
# device. It only marks that the tensor has a fixed place in the :term:`planned arena`,
# the block of RAM that holds the model's intermediate results.
#
# The operator table
# ------------------
# ``program.buffer`` holds the bytes of the file, and ``optrail.read_pte`` reads them.
# The file has a table that names each :term:`operator` once, however often the model
# uses it.

pte = optrail.read_pte(program.buffer)
print(f"{pte.size:,} bytes, of which {pte.weight_bytes} are weights")
show(pte)
# sphinx_gallery_start_ignore
assert len(pte.operators) == 12
assert sum(weights.numel() for weights in model.parameters()) == 72
assert pte.weight_bytes == 72 * 4 < pte.size / 20
assert not any("lstm" in name for name in pte.operators)
# sphinx_gallery_end_ignore

# %%
# These twelve operators are all that a device must implement to run this model. When
# the runtime loads the file, it looks up each name among the :term:`kernels <kernel>`
# that were linked into your firmware. If one is missing, loading fails.
#
# The weights are a tiny part of the file: the model has 72 of them, of 4 bytes each.
# Nearly all the rest describes the computation, with a list of instructions and a table
# of the values that those instructions use.
#
# The instructions
# ----------------
# The runtime executes the instructions in order, and each one runs a kernel. Here are
# the first twelve of the file's only :term:`method`, ``forward``.

(forward,) = pte.methods
show(instruction_dump(forward, first=12))
# sphinx_gallery_start_ignore
first_instruction = instruction_dump(forward, first=12).text.splitlines()[0]
_shape, _fill, out, returned = first_instruction.rstrip(")").split(", ")
assert "full.out(" in first_instruction and out == returned
# sphinx_gallery_end_ignore

# %%
# Each instruction names an operator and its arguments. An argument such as ``%5`` means
# entry 5 in the file's table of values, where an entry can be a tensor, a number or a
# list. For example, the first instruction gives ``full.out`` a shape, a number to fill
# it with, and the tensor to write into. That tensor appears twice: once as the ``out``
# argument, and once as the value that the operator returns.
#
# The file has fewer instructions than the Edge graph has :term:`nodes <node>`, because
# two kinds of node need no instruction. ``getitem`` only selects one of an operator's
# results, and a later instruction can refer to that result directly. ``view_copy`` only
# gives the same bytes a new shape, so ``to_executorch`` drops the copy that Edge
# introduced, and lets the result share the input's memory.

views, getitems = edge.counts["aten::view_copy.default"], edge.counts["getitem"]
print(f"{len(edge.calls)} nodes - {getitems} getitem - {views} view_copy")
print(f"= {forward.instruction_count} instructions")
# sphinx_gallery_start_ignore
assert len(edge.calls) - getitems - views == forward.instruction_count
# sphinx_gallery_end_ignore

# %%
# Run it
# ------
# You do not need a device to test the file. The ``executorch`` package includes the C++
# runtime, built for your computer. The code below runs the file in that runtime, and
# compares the output with the original model's in ordinary, :term:`eager` PyTorch.

from executorch.runtime import Runtime

loaded = Runtime.get().load_program(program.buffer)
(actual,) = loaded.load_method("forward").execute([x])

with torch.no_grad():
    expected = model(x)
error = (actual - expected).abs().max().item()
print("Last step, ExecuTorch:", actual[0, -1])
print("Last step, eager:     ", expected[0, -1])
print(f"Largest difference over all steps: {error:.0e}")
# sphinx_gallery_start_ignore
assert actual.shape == expected.shape and error < 1e-5
# sphinx_gallery_end_ignore

# %%
# The two outputs differ only by float rounding. That does not yet prove that the file
# will run on a microcontroller, because the runtime on your computer has kernels that a
# microcontroller build lacks. :doc:`The next tutorial <5_kernels>` checks the operators
# against the kernels that a microcontroller build has.
