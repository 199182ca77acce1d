"""
The .pte file: write it and run it
==================================

You will turn the Edge graph into the file that a device loads, read that file's
operator table and instructions, and run it in the real ExecuTorch runtime.
"""

# sphinx_gallery_thumbnail_flow = ["add.Tensor", "add.out", "model.pte"]

# %%
# Out variants
# ------------
# ``to_executorch`` is the last stage. It rewrites the Edge graph in place, so we take
# our snapshot of that first. Then we look at one call of the result.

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
# sphinx_gallery_start_ignore
from optrail.guide import Dump, Table

lines = graph_dump(final).text.splitlines()
first = next(i for i, line in enumerate(lines) if "sigmoid" in line)
show(Dump("\n".join(lines[first - 1 : first + 1]), "One call, now", "python"))
assert "alloc" in lines[first - 1] and "sigmoid.out" in lines[first]
assert all("out" in name.rpartition(".")[2] for name in final.operators)
# sphinx_gallery_end_ignore
show(graph_dump(final, folded=True))

# %%
# ``sigmoid.default`` has become ``sigmoid.out``, its :term:`out variant`. That overload
# does not allocate a result; it writes into a tensor that it is given. The ``alloc``
# before it runs no code. It stands for a place in one block of memory, the
# :term:`planned arena`, whose layout is worked out now and stored in the file.
#
# The operator table
# ------------------
# ``program.buffer`` is the :term:`.pte` file: the bytes that
# :doc:`the whole script <0_whole_script>` saves.

pte = optrail.read_pte(program.buffer)
print(f"{pte.size:,} bytes, of which {pte.weight_bytes} are weights")
show(pte)
# sphinx_gallery_start_ignore
assert len(pte.operators) == 12
assert not any("lstm" in name for name in pte.operators)
# sphinx_gallery_end_ignore

# %%
# These twelve names are this model's whole demand on a device; another LSTM may need a
# few more. When the runtime loads the file, it looks each one up among the kernels that
# were linked in.
#
# The instructions
# ----------------
# The graph itself has become a flat list.

(forward,) = pte.methods
show(instruction_dump(forward, first=12))

# %%
# An instruction names an operator and some entries of a table of values, which holds
# every tensor, number and list. The last value is the result. It appears twice, as the
# ``out`` argument and as what the kernel returns.
#
# There are fewer instructions than Edge had nodes, because two kinds need no kernel
# here.

print(len(edge.calls), "nodes became", forward.instruction_count, "instructions")
# sphinx_gallery_start_ignore
views, getitems = edge.counts["aten::view_copy.default"], edge.counts["getitem"]
rows = [
    ("Edge nodes", len(edge.calls)),
    ("`getitem`, which only names one result of a split", -getitems),
    ("`view_copy`, which only gives the same bytes a new shape", -views),
    ("Instructions", forward.instruction_count),
]
show(Table(("What", "Count"), rows))

assert len(edge.calls) - getitems - views == forward.instruction_count
# sphinx_gallery_end_ignore

# %%
# Run it
# ------
# The executorch wheel includes the C++ runtime. We load the bytes into it and compare
# its output with that of the model itself, run in :term:`eager` PyTorch.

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
# The trained LSTM runs, with no LSTM operator, and agrees with PyTorch to rounding.
#
# This does not yet prove that it runs on a microcontroller, because the wheel's runtime
# has kernels that a small build lacks. For that we need
# :doc:`the kernel lists <5_kernels>`.
