"""
The decomposition table changes the list
========================================

**"The operators of a model" belong to the model and a decomposition table together.**
Remove an entry from the table, and that operator stays whole, for a backend that has a
fast kernel for it. Add one, and even a Core operator is broken up, for a backend that
lacks it.

You will try four tables on :doc:`the last page's two models <4_backend_coverage>`.
"""

# sphinx_gallery_thumbnail_flow = ["one model", "four tables", "four lists"]

# %%
# Edit the table
# --------------
#
# ``run_decompositions`` takes a *decomposition table*, a mapping from each operator to
# the function that replaces it. The default is only one choice.

import torch
from torch._decomp import get_decompositions

import optrail.example
from optrail.guide import quiet

quiet()
aten = torch.ops.aten

keep_layers = torch.export.default_decompositions()
for operator in aten.lstm.input, aten.linear.default, aten.layer_norm.default:
    del keep_layers[operator]

split_softmax = torch.export.default_decompositions()
split_softmax.update(get_decompositions([aten._softmax]))

tables = {
    "Empty": {},
    "Keep layers": keep_layers,
    "Default": torch.export.default_decompositions(),
    "Split softmax": split_softmax,
}
models = {"GPT-2": optrail.example.small_gpt2(), "LSTM": optrail.example.build()}

programs = {}
for name, (model, args) in models.items():
    exported = torch.export.export(model, args)
    for label, table in tables.items():
        programs[name, label] = exported.run_decompositions(table)

# sphinx_gallery_start_ignore
from collections import Counter

from optrail.guide import Table, show

found, lacking = {}, {}
for name, (model, args) in models.items():
    rows = []
    for label in tables:
        program = programs[name, label]
        torch.testing.assert_close(program.module()(*args), model(*args))
        targets = [node.target for node in program.graph.nodes]
        counts = found[name, label] = Counter(t for t in targets if hasattr(t, "tags"))
        facts = {op: optrail.operator_facts(f"aten::{op.__name__}") for op in counts}
        not_core = [op for op in counts if not facts[op].core]
        lacking[name, label] = [
            op for op in counts if "portable" not in facts[op].lists
        ]
        sizes = len(counts), len(not_core), len(lacking[name, label])
        rows.append((label, counts.total(), *sizes))
    headers = ["Table", "Calls", "Operators", "Not Core", "Not portable"]
    show(Table(headers, rows, title=name))

before, after = (set(found["GPT-2", label]) for label in ("Default", "Split softmax"))
print(
    "Splitting softmax adds:", ", ".join(sorted(op.__name__ for op in after - before))
)

assert before - after == {aten._softmax.default} and len(after) > len(before)
assert found["LSTM", "Keep layers"][aten.lstm.input] == 1
assert aten.lstm.input in lacking["LSTM", "Keep layers"]
assert found["LSTM", "Default"].total() > 10 * found["LSTM", "Keep layers"].total()
# sphinx_gallery_end_ignore

# %%
# Every row computes the same function; each was checked against the model. (Even an
# empty table changes a little: it removes in-place operators and settles which reshapes
# must copy.) What moves is the burden.
#
# Keeping the layers shrinks the LSTM's graph more than tenfold, but the backend must
# then supply an LSTM, as ONNX does and the portable library does not. Splitting softmax
# makes the list *longer*, but of simpler operators, which other decompositions can
# share.
