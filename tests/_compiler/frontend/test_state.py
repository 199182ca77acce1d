"""Python state is kept by the firmware or refused by name, and never frozen."""

import argparse
import collections
import dataclasses
import gc
import itertools
import random
import time

import numpy as np
import pytest
import torch
from support import Function
from torch import nn

from optrail._compiler.errors import Refused
from optrail._compiler.frontend import dag
from optrail._compiler.frontend.interpreter import evaluate
from optrail._compiler.frontend.original import Original
from optrail._compiler.frontend.outside_input import refusing_outside_input
from optrail._compiler.frontend.tracing import trace
from optrail._torch import eager
from optrail._torch.job import Entry

SHAPE = (4, 1, 3)
CALLS, TOTAL, TICKS = 0, torch.zeros(3), itertools.count()


def traced(model):
    entry = Entry(model, (torch.randn(SHAPE),), {})
    with eager.stand_in_for(entry):
        return trace(Original(entry, 100))


def check(model):
    """Run the graph and the model on inputs that tracing never saw."""
    graph, stored = traced(model), {}
    kept = [node for node in dag.marked(graph, dag.carry) if node.args[1] is None]
    for call in range(5):
        x = call + torch.randn(SHAPE)
        values = evaluate(graph, [x], stored)
        stored = {node: values[dag.update_of(node)] for node in kept}
        (y,) = graph.output_node().args[0]
        with torch.no_grad():
            torch.testing.assert_close(values[y], model(x))
    return graph, kept


def tare(self, x):
    if self.kept is None:
        self.kept = x.mean(0)
    return self.rnn(x - self.kept)[0]


def smoothed(self, x):
    if self.kept is None:
        y, self.h = self.rnn(x)
    else:
        y, self.h = self.rnn(x, self.h)
        y = 0.9 * self.kept + 0.1 * y
    self.kept = y
    return y


@pytest.mark.slow
@pytest.mark.parametrize("forward", [tare, smoothed])
def test_a_first_call_of_its_own_doubles_neither_loops_nor_weights(forward):
    graph, _ = check(Function(forward, rnn=nn.GRU(3, 3), kept=None))
    names = [node.meta.get("name") for node in dag.marked(graph, dag.constant)]
    assert len(dag.loops_of(graph)) == names.count("rnn.weight_hh_l0") == 1


@pytest.mark.slow
def test_a_constant_first_state_costs_nothing():
    def forward(self, x):
        if self.state is None:
            self.state = torch.ones(2, 1, 3), torch.zeros(2, 1, 3)
            self.window = torch.arange(3.0)
        y, self.state = self.rnn(x * self.window, self.state)
        return y

    graph, kept = check(Function(forward, rnn=nn.LSTM(3, 3, 2), state=None))
    assert [node.meta["name"] for node in kept] == ["state", "state"]
    assert not dag.marked(graph, dag.aten.where.self)


@dataclasses.dataclass(slots=True)
class Held:
    value: torch.Tensor


def test_tensors_are_state_wherever_they_are_kept():
    zero = previous = torch.zeros(SHAPE)

    class Everywhere(nn.Module):
        peak = zero

        def __init__(self):
            super().__init__()
            self.a = self.b = self.c = zero
            self.taps, self.held = collections.deque([zero] * 3, 3), Held(zero)
            self.register_buffer("floor", torch.full(SHAPE, 9.0))

        def forward(self, x):
            nonlocal previous
            TOTAL.add_(x[0, 0])
            y = TOTAL + self.c + self.taps[0] + previous + self.held.value + self.floor
            self.a, self.b, self.c, previous = x, self.a, self.b, x
            self.taps.append(2 * x)
            self.held, Everywhere.peak = Held(3 * x), self.peak.maximum(x)
            # No call that tracing makes changes a value here.
            self.floor.data.sub_((x > 4.5).float())
            return y + self.peak

    traced(model := Everywhere())
    assert Everywhere.peak is zero and previous is zero and not TOTAL.any()
    check(model)


class Counted(nn.Module):
    calls = 0

    def forward(self, x):
        Counted.calls += 1
        return x * (self.calls % 50 > 0)


def count_in_a_global():
    global CALLS
    CALLS += 1


def count_in_a_closure():
    seen = 0

    def count(self, x):
        nonlocal seen
        seen += 1

    return count


def set_once(self, x):
    self.kept = x.mean().item() if self.kept is None else self.kept


def count_in_an_array(self, x):
    self.kept[0] += 1


def count_in_a_namespace(self, x):
    self.kept.step += 1


FROZEN = {
    "kept` is a Python": (lambda self, x: setattr(self, "kept", self.kept + 1), 0),
    "CALLS": (lambda self, x: count_in_a_global(), None),
    "seen": (count_in_a_closure(), None),
    "<lambda>.__defaults__": (lambda self, x, log=[]: log.append(1), None),
    "kept` .* from the data": (set_once, None),
    "kept` .* call to call": (count_in_an_array, np.zeros(1)),
    "kept.step": (count_in_a_namespace, argparse.Namespace(step=0)),
    "kept` is a": (lambda self, x: self.kept.append(x), collections.deque(maxlen=4)),
    "kept`, and": (lambda self, x: next(self.kept), (n for n in range(9))),
    "kept.*Python": (lambda self, x: self.kept.normal(), np.random.default_rng(0)),
    "kept` is changed": (lambda s, x: s.kept[0].add_(1), [*torch.zeros(2, 3)]),
    "kept.data": (lambda self, x: setattr(self.kept, "data", x), torch.zeros(SHAPE)),
    "TICKS": (lambda self, x: next(TICKS), None),
    "random": (lambda self, x: random.gauss(0, 1), None),
    "numpy.random": (lambda self, x: np.random.rand(), None),
    "time.time": (lambda self, x: time.time(), None),
}


@pytest.mark.parametrize("name", FROZEN)
def test_what_firmware_would_freeze_is_refused_by_name(name):
    def forward(self, x):
        self.step(self, x)
        return x + 1

    step, kept = FROZEN[name]
    chance = random.getstate(), np.random.get_state()[2]
    with pytest.raises(Refused, match=f"`{name}"):
        traced(Function(forward, step=step, kept=kept))
    assert (CALLS, repr(TICKS)) == (0, "count(0)")
    assert (random.getstate(), np.random.get_state()[2]) == chance


def test_a_clock_that_the_collector_reads_is_no_input():
    def timed(phase, info):
        times.append(time.perf_counter())

    def forward(x):
        gc.collect(0)
        return x + 1

    times = []
    gc.callbacks.append(timed)
    try:
        with refusing_outside_input(model := Function(forward)):
            model(torch.ones(1))
    finally:
        gc.callbacks.remove(timed)
    assert len(times) >= 2


def test_a_counter_on_the_class_is_refused_and_left_as_it_was():
    with pytest.raises(Refused, match="`Counted.calls` is a Python value"):
        traced(Counted())
    assert Counted.calls == 0


def test_a_first_result_of_another_shape_is_refused():
    def forward(self, x):
        y, self.last = x if self.last is None else torch.cat([self.last, x]), x
        return y

    with pytest.raises(Refused, match="first call returns other shapes"):
        traced(Function(forward, last=None))


@pytest.mark.slow
def test_strides_into_a_view_are_refused_and_work_on_a_copy():
    def windows(x):
        return x.as_strided((2, 2), (1, 3), 1)

    with pytest.raises(Refused, match="by its strides"):
        traced(Function(lambda x: windows(x[1:])))
    check(
        Function(lambda x: windows(x[1:].clone(memory_format=torch.contiguous_format)))
    )
