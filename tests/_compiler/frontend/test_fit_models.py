"""What `fit` makes of a model: loops, streams, refusals, state and constants."""

import copy
import io

import fit_zoo as zoo
import pytest
import torch
from executorch.runtime import Runtime
from fit_zoo import N
from lowering import lowered, original_of, rolled
from support import Function
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map

import optrail
from optrail._compiler.errors import Refused
from optrail._compiler.frontend import dag
from optrail._compiler.frontend.interpreter import evaluate
from optrail._compiler.frontend.original import output_names
from optrail._compiler.frontend.passes.folding import fold
from optrail._compiler.frontend.passes.fusion import fuse
from optrail._compiler.frontend.passes.streaming import stream, would_stream
from optrail._compiler.frontend.schedule import copied
from optrail._compiler.ir.locations import Layer

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def unseen(args):
    def other(x):
        return torch.randn_like(x) if x.is_floating_point() else x.flip(0)

    return tree_map(other, args)


def close(actual, expected):
    torch.testing.assert_close(list(actual), tree_leaves(expected), atol=1e-5, rtol=0)


def program_of(ready):
    return (ready.portable or ready).pte.storage.data


def forward_of(ready):
    return Runtime.get().load_program(program_of(ready)).load_method("forward")


def check_windows(ready, model, args):
    forward = forward_of(ready)
    for _ in range(2):
        args = unseen(args)
        close(forward.execute(tree_leaves(args)), model.eval()(*args))


def check_stream(ready, model, args):
    """Time is wherever a port is shorter than the model's own tensor."""

    def time_axis(short, long):
        return next((a for a, n in enumerate(long.shape) if n != short.shape[a]), None)

    args, forward, length = unseen(args), forward_of(ready), ready.stream.length
    ports = map(dag.example, dag.inputs_of(ready.graph))
    assert length >= N
    inputs = []
    for port, x in zip(ports, tree_leaves(args), strict=True):
        axis = time_axis(port, x)
        inputs.append([x] * length if axis is None else x.split(1, axis))
    calls = zip(*inputs, strict=True)
    results = [forward.execute([x.contiguous() for x in call]) for call in calls]
    expected = tree_leaves(model.eval()(*args))
    for ys, whole in zip(zip(*results, strict=True), expected, strict=True):
        axis = time_axis(ys[0], whole)
        close([ys[-1] if axis is None else torch.cat(ys, axis)], whole)


@pytest.mark.parametrize("build", zoo.STREAMABLE)
def test_a_stream_gives_the_models_results_and_leaves_the_model_alone(build):
    model, args = build()
    before, modes = copy.deepcopy(model.state_dict()), model.training
    hidden, chance = getattr(model, "hidden", None), torch.get_rng_state()
    ready = lowered(model, args, stream=True)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert model.training == modes and getattr(model, "hidden", None) is hidden
    assert torch.equal(torch.get_rng_state(), chance)
    assert ("training mode" in ready.changes[0]) == model.training
    has_loop = "aten::sym_size.int" in ready.pte.operators
    assert has_loop == (build is zoo.across_frequency_and_along_time)
    assert bool(ready.portable) == (build is zoo.time_last_with_norms)
    check_stream(ready, model, args)


@pytest.mark.parametrize(
    "build", [zoo.time_last_with_norms, zoo.loop_over_cells, zoo.hidden_after_a_run]
)
def test_a_window_is_one_loop(build):
    model, args = build()
    ready = lowered(model, args)
    assert ready.pte.counts["aten::sym_size.int"] == 1
    assert ready.can_stream and any("a loop of 4 steps" in c for c in ready.changes)
    check_windows(ready, model, args)


@pytest.mark.parametrize("name", zoo.UNSTREAMABLE)
def test_what_cannot_stream_is_named_and_still_right_as_a_window(name):
    build, reason = zoo.UNSTREAMABLE[name]
    model, args = build()
    graph, window = rolled(model, args), list(unseen(args))
    assert not would_stream(graph)
    with pytest.raises(Refused, match=reason):
        stream(copied(graph))
    fuse(graph)
    fold(graph)
    values = evaluate(graph, window, {})
    close([values[y] for y in graph.output_node().args[0]], model(*window))


def test_a_loop_over_a_gru_cell_carries_only_its_state():
    def forward(self, x, h):
        for sample in x:
            h = self.cell(sample, h)
        return h

    model = Function(forward, cell=nn.GRUCell(N, N))
    graph = rolled(model, (torch.randn(N, 1, N), torch.randn(1, N)))
    assert [dag.shape_of(it) for it in dag.marked(graph, dag.carry)] == [[1, N]]


def test_a_cell_that_keeps_its_state_streams_as_it_is():
    def forward(self, x):
        self.state = [part.data for part in self.cell(x, self.state)]
        return 2 * self.state[0]

    model = Function(forward, cell=nn.LSTMCell(3, 4), state=None)
    ready = lowered(model, (torch.randn(1, 3),), stream=True)
    assert "keeps `state` between" in ready.changes[0] and "already" in ready.changes[1]
    check_windows(ready, model, (torch.randn(1, 3),))


def test_a_given_state_is_read_on_the_first_call_only():
    rnn, x, h = zoo.gru().eval(), zoo.window(), torch.randn(1, 1, N)
    ready = lowered(rnn, (x, torch.zeros(1, 1, N)), stream=True)
    assert "Only the first call after a reset reads `hx`." in ready.changes
    forward, states = forward_of(ready), [h] + [torch.full_like(h, torch.nan)] * 3
    for sample, state in zip(x.split(1, 1), states, strict=True):
        _, final = forward.execute([sample, state])
    close([final], rnn(x, h)[1])


def test_a_first_call_that_differs_reaches_the_pte():
    def forward(self, x):
        y, self.last = x if self.last is None else x + self.last + 1, x
        return y

    model, args = Function(forward, last=None), (torch.ones(2),)
    check_windows(lowered(model, args), model, args)


@pytest.mark.parametrize("with_example", [True, False])
def test_a_pt2_streams(with_example):
    model, args = zoo.reshapes_and_two_heads()
    program, file = torch.export.export(model, args), io.BytesIO()
    if not with_example:
        program.example_inputs = None
    torch.export.save(program, file)
    ready = lowered(torch.export.load(io.BytesIO(file.getvalue())), stream=True)
    assert any("Each call gives the `final` that" in it for it in ready.changes)
    assert Layer("rnn (LSTM)", "rnn") in ready.origins.layers.values()
    check_stream(ready, model, args)


def test_ports_and_parts_have_the_users_names():
    class Named(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn, self.head = zoo.gru(), nn.Linear(N, 50)

        def forward(self, signal, *, gain, extras):
            y = self.rnn(signal * gain)[0].mean(1) + extras["offset"]
            return {"scores": self.head(y), "nothing": None}

    kwargs = {"gain": 2.0, "extras": {"offset": torch.ones(N)}}
    built = Named().eval(), (torch.randn(1, 1000, N),), kwargs
    ready, original = lowered(*built), original_of(*built)
    assert original.input_names == ["signal", "extras_offset"]
    assert output_names(original.result) == ["scores"]
    assert "`gain=2.0`" in ready.changes[0]
    (method,) = ready.pte.methods
    products = [
        i for i, c in enumerate(method.body.instructions) if "addmm" in c.target
    ]
    layers = [ready.origins.layers[index].name for index in products]
    assert layers == ["rnn (GRU)", "rnn (GRU)", "head (Linear)"]
    sizes = {
        name: method.body.values[i].nbytes for i, name in ready.origins.names.items()
    }
    assert sizes["head.weight"] == 800
    # Scaling and pooling went into the loop, so the input is the only window in RAM.
    assert sum(method.arenas) < 17000 and method.instruction_count < 50


def test_only_a_python_loop_has_a_step_limit():
    with pytest.raises(optrail.InputError, match="more than 3 steps.*--max-steps"):
        lowered(*zoo.loop_written_by_hand(), max_steps=3)


def test_a_view_of_the_old_state_is_not_overwritten_by_the_new():
    def forward(self, x):
        oldest = self.line[:1].clone()
        self.line = torch.cat([self.line[1:], x])
        return oldest

    model, args = Function(forward, line=torch.randn(2, N)), (torch.randn(1, N),)
    check_windows(lowered(model, args), model, args)
