"""The links of the side-by-side view, held against the values that flow through it."""

import re
from types import SimpleNamespace

import pytest
import torch
from executorch import exir
from support import Function, outputs_of
from torch import nn
from torch._higher_order_ops.scan import scan

import optrail
from optrail import guide
from optrail._pte.reader import load_pte

pytestmark = pytest.mark.slow


class Recorder(torch.fx.Interpreter):
    """Runs a graph, its bodies and its delegates, and keeps every call's results."""

    def __init__(self, module, results):
        super().__init__(module)
        self.results = results

    def get_attr(self, target, args, kwargs):
        found = super().get_attr(target, args, kwargs)
        if isinstance(found, torch.fx.GraphModule):
            return lambda *inputs: Recorder(found, self.results).run(*inputs)
        return found

    def call_function(self, target, args, kwargs):
        name = getattr(target, "__name__", "")
        if name == "executorch_call_delegate":
            return run(args[0].original_module, args[1:], self.results)
        if name == "cond":
            taken = args[1](*args[3]), args[2](*args[3])  # Both, to record both.
            return taken[0 if args[0] else 1]
        if name == "scan":
            carry, turns = list(args[1]), []
            for sliced in zip(*args[2], strict=True):
                made = args[0](*carry, *sliced, *args[3])
                carry, turns = made[: len(carry)], [*turns, made[len(carry) :]]
            return [*carry, *map(torch.stack, zip(*turns, strict=True))]
        return super().call_function(target, args, kwargs)

    def run_node(self, node):
        result = super().run_node(node)
        self.results[id(node.graph), node.name] = result
        return result


def run(program, args, results):
    stored, given = program.state_dict | program.constants, iter(args)
    specs = program.graph_signature.input_specs
    inputs = [stored[spec.target] if spec.target else next(given) for spec in specs]
    with torch.no_grad():
        return Recorder(program.graph_module, results).run(*inputs)


def follow(model, *args, partitioner=None, dynamic_shapes=None):
    """The view, and for each line of Core ATen and Edge what that call computed."""
    from optrail._graph.links import nested, node

    torch.manual_seed(0)
    exported = torch.export.export(model, args, dynamic_shapes=dynamic_shapes)
    decomposed = exported.run_decompositions()
    lowered = exir.to_edge_transform_and_lower(exported, partitioner=partitioner)
    stages, values = {}, {}
    for key, program in {
        "core": decomposed,
        "edge": lowered.exported_program(),
    }.items():
        stages[key], results = optrail.stage(program), {}
        run(program, args, results)
        values[key] = [results[node(call)] for call, _ in nested(stages[key])]
    program = lowered.to_executorch()
    view = guide.side_by_side(optrail.stage(exported), *stages.values(), program)
    return SimpleNamespace(**vars(read(view)), values=values, program=program)


def read(view):
    """Each pane's lines, with each parent as its pane and its place there."""
    places = [(pane.key, i) for pane in view.panes for i in range(len(pane.lines))]
    panes = {
        pane.key: [
            SimpleNamespace(
                **vars(line)
                | {
                    "parents": [places[number] for number in line.parents],
                    "members": [places[number] for number in line.members],
                }
            )
            for line in pane.lines
        ]
        for pane in view.panes
    }
    return SimpleNamespace(view=view, panes=panes)


def called(line):
    """The operator of a line, without what the stages add to its name."""
    name = re.match(r"(?:\w+ = )?(?:\w+::)?(\w+)", line.text)[1]
    return re.sub(r"^et_|_dim_order|_copy$", "", name).strip("_")


def made_from(seen, line):
    return [seen.panes[pane][index] for pane, index in line.parents]


def two_way():
    torch.manual_seed(0)
    return outputs_of(nn.LSTM(2, 2, bidirectional=True)), torch.randn(2, 1, 2)


class Steered(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 2)
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x, gain):
        y = self.linear(x).relu() * gain

        def turn(c, t):  # It begins with a `select`, as the loop's own code does.
            new = (c + t[0]).tanh()
            return new, (c * t[1]).clone()

        last, ys = scan(turn, torch.ones(2), y)
        self.total.add_(last)
        return torch.cond(last.sum() > 0, torch.sin, lambda t: t.softmax(0), (ys,))


@pytest.fixture(scope="module")
def lstm():
    return follow(*two_way())


@pytest.fixture(scope="module")
def delegated():
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import (
        XnnpackPartitioner,
    )

    torch.manual_seed(0)
    model = Function(
        lambda self, x: self.head(self.rnn(x)[0]),
        rnn=nn.LSTM(2, 2),
        head=nn.Linear(2, 3),
    )
    return follow(model, torch.randn(2, 1, 2), partitioner=[XnnpackPartitioner()])


@pytest.fixture(scope="module")
def control():
    gain = torch.tensor([2, 3], dtype=torch.int32)
    return follow(Steered().requires_grad_(False), torch.randn(3, 2), gain)


@pytest.fixture(scope="module")
def dynamic():
    model = Function(lambda x, w: (x.view(-1, 2) @ w.exp().view(2, 2)).view(-1) + 1)
    shapes = {"args": ({0: torch.export.Dim("n", min=2, max=8)}, None)}
    return follow(model, torch.randn(3, 4), torch.randn(4), dynamic_shapes=shapes)


@pytest.fixture(params=["lstm", "delegated", "control", "dynamic"])
def seen(request):
    return request.getfixturevalue(request.param)


def test_linked_calls_compute_the_same_values(seen):
    compared = 0
    for line, value in zip(seen.panes["edge"], seen.values["edge"], strict=True):
        sources = [called(source) for source in made_from(seen, line)]
        if sources == [called(line)] or called(line) == "linear":
            pane, index = line.parents[-1]
            assert pane == "core"
            other = seen.values["core"][index]
            if called(line) == "linear":
                value = value.view_as(other)
            torch.testing.assert_close(value, other, msg=line.text)
            compared += 1
        else:
            # What Edge added: a delegate, one of its results, or a cast.
            assert called(line) in ("executorch_call_delegate", "getitem", "to"), line
    assert compared > len(seen.panes["edge"]) * 0.6


def test_no_call_becomes_two_alike(lstm):
    sources = [parent for line in lstm.panes["edge"] for parent in line.parents]
    assert len(set(sources)) == len(sources) == len(lstm.panes["edge"])


def test_instructions_read_what_their_edge_calls_read(lstm):
    """Follow value numbers through the file, and names through the Edge graph."""
    (method,) = load_pte(lstm.program.buffer).methods
    edge = lstm.panes["edge"]
    named = {line.text.split(" = ")[0]: line for line in edge}

    def feeding(line):
        for word in re.findall(r"\w+", line.text.partition("(")[2]):
            if word in named and called(named[word]) in ("getitem", "view"):
                yield from feeding(named[word])
            elif word in named:
                yield named[word].text

    def tensors(index):
        value = method.body.values[index]
        if value.kind == "TensorList":
            return [place for member in value.members for place in tensors(member)]
        return [(value.arena, value.offset)] if value.arena else []

    last_writer = {}
    for instruction, line in zip(
        method.body.instructions, lstm.panes["pte"], strict=True
    ):
        (source,) = made_from(lstm, line)
        *arguments, _, result = instruction.arguments
        places = [place for index in arguments for place in tensors(index)]
        assert {last_writer[p] for p in places if p in last_writer} == set(
            feeding(source)
        )
        last_writer |= dict.fromkeys(tensors(result), source.text)


def test_every_instruction_has_its_call_its_entry_and_its_c(seen):
    portable = optrail.kernel_list("portable")
    entries = {i: entry for entry in seen.panes["yaml"] for _, i in entry.members}
    for index, line in enumerate(seen.panes["pte"]):
        source = made_from(seen, line)[0]
        if called(line) == "XnnpackBackend":
            assert called(source) == "executorch_call_delegate"
        elif called(source) not in ("scan", "cond") and called(line) != "copy":
            assert called(source) == called(line)
        if called(line) not in ("XnnpackBackend", "jump", "move"):
            entry = entries.pop(index)
            assert line.text.startswith(entry.text + "(")
            kernel = portable.get(entry.text) or portable.get(f"aten::{entry.text}")
            assert entry.labels == (f"line {kernel.line}" if kernel else "built in",)
    assert not entries
    for line in seen.panes["c"]:
        ((pane, index),) = line.parents
        assert pane == "pte" and f"/* {index} " in line.text + line.aside


def test_a_loop_and_a_branch_own_only_what_steers_them(control):
    def path(line):
        (source,) = made_from(control, line)
        return called(line), called(source), source.depth

    paths = [path(line) for line in control.panes["pte"]]
    start = paths.index(("sym_size", "scan", 0))
    assert paths[start : start + 4] == [
        ("sym_size", "scan", 0),
        ("copy", "scan", 0),
        ("select", "scan", 0),
        ("select", "select", 1),
    ]
    assert [p for p in paths if p[0] == "add"] == [
        ("add", "add", 1),
        ("add", "scan", 0),
        ("add", "add", 0),
    ]
    assert [p for p in paths if p[0] in ("sin", "softmax", "move")] == [
        ("sin", "sin", 1),
        ("move", "cond", 0),
        ("softmax", "softmax", 1),
        ("move", "cond", 0),
    ]
    assert paths.count(("copy", "add", 0)) == 1, "the state is stored for `add_`"


def test_lines_lead_back_to_the_python_that_made_them(control):
    def python_of(word):
        (line,) = (line for line in control.panes["c"] if f"{word} */" in line.aside)
        while line.parents:
            line = made_from(control, line)[0]
        return line.text

    assert python_of("softmax").startswith("return torch.cond(")
    assert python_of("addmm") == "y = self.linear(x).relu() * gain"
    (cast,) = (line for line in control.panes["edge"] if called(line) == "to")
    assert [called(line) for line in made_from(control, cast)] == ["mul"]


def test_only_views_with_an_instruction_are_linked_to_one(dynamic):
    views = [line for line in dynamic.panes["pte"] if called(line) == "view"]
    assert len(views) == 2
    assert all("s" in made_from(dynamic, line)[0].aside for line in views)
    assert "dynamic input" in dynamic.view.panes[-1].note


def test_a_delegate_leads_back_to_all_that_it_took(delegated):
    calls = [line for line in delegated.panes["pte"] if "Xnnpack" in line.text]
    taken = [source for line in calls for source in made_from(delegated, line)[1:]]
    inside = [line for line in delegated.panes["edge"] if line.depth]
    assert len(calls) > 1 and taken == inside
    assert "the delegate XnnpackBackend" in delegated.view.panes[-1].note


def test_gates_keep_their_labels_down_to_the_c(lstm):
    gates, steps = lstm.view.choosers
    assert [step.label for step in steps.options] == [
        "#0 t0",
        "#0 t1",
        "#1 t0",
        "#1 t1",
    ]
    for gate, activation in zip(
        gates.options, ["sigmoid", "sigmoid", "tanh", "sigmoid"], strict=True
    ):
        label = f"#1 t0 {gate.key}"
        for pane in ("core", "edge", "pte", "c"):
            last = [line for line in lstm.panes[pane] if label in line.labels][-1]
            assert activation in last.text
            assert last.labels[-1].colour == guide.gate_label(gate.key).colour


def test_a_fused_call_stands_for_every_gate_of_its_own_step(lstm):
    calls = [line for line in lstm.panes["c"] if "op_lstm_gates(" in line.text]
    assert [call.labels for call in calls] == [
        (step.label,) for step in lstm.view.choosers[1].options
    ]
    for call in calls:
        labels = {lstm.panes["pte"][index].labels[-1] for _, index in call.members}
        gates = ("input", "forget", "cell", "output")
        assert {f"{call.labels[0]} {gate}" for gate in gates} <= labels
    members = [member for call in calls for member in call.members]
    assert len(set(members)) == len(members)


def test_stages_of_another_export_are_refused(walk, lstm):
    with pytest.raises(optrail.InputError, match="export once"):
        guide.side_by_side(walk.aten, walk.core, walk.edge, lstm.program)
    with pytest.raises(optrail.InputError, match="not a bytes"):
        guide.side_by_side(walk.aten, walk.core, walk.edge, bytes(walk.pte))
