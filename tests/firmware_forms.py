"""One small filter in each form that the guide teaches, lowered once."""

import functools
from types import SimpleNamespace

import torch
from executorch import exir
from support import Function, lower
from torch import nn

import optrail


@functools.cache
def layers():
    torch.manual_seed(0)
    return nn.LSTM(1, 8), nn.Linear(8, 1), torch.randn(200, 1, 1)


def form(pte, samples, expected, state=()):
    return SimpleNamespace(
        pte=pte, samples=samples, expected=expected.detach().numpy(), state=state
    )


@functools.cache
def step():
    """Its outputs overlap its inputs in the arena."""
    torch.manual_seed(0)
    gru, samples = nn.GRU(16, 8), torch.randn(200, 1, 16)
    module = optrail.as_step(gru)
    state = module.initial_state()
    return form(lower(module, samples[0], *state), samples, gru(samples)[0], state)


@functools.cache
def filtered():
    rnn, head, samples = layers()

    def forward(self, x, *state):
        y, *state = self.step(x, *state)
        return self.head(y), *state

    model = Function(forward, step=optrail.as_step(rnn), head=head)
    state = model.step.initial_state()
    return form(lower(model, samples[0], *state), samples, head(rnn(samples)[0]), state)


@functools.cache
def stateful():
    """Two arenas, and a state that does not start at zero."""
    rnn, head, samples = layers()
    _, start = rnn(torch.ones(20, 1, 1))
    layer = optrail.as_stateful(rnn, start)
    program = layer.to_executorch(nn.Sequential(layer, head).eval(), (samples[0],))
    return form(program.buffer, samples, head(rnn(samples, start)[0]))


@functools.cache
def scan():
    rnn, head, samples = layers()
    model = Function(lambda self, x: self.head(self.rnn(x)[0]), rnn=rnn, head=head)
    windows = samples.reshape(10, 20, 1, 1)
    config = exir.ExecutorchBackendConfig(
        memory_planning_pass=optrail.ScanPlanningPass()
    )
    pte = lower(optrail.as_scan(model), windows[0], config=config)
    return form(pte, windows, torch.stack([model(window) for window in windows]))


FORMS = {"step": step, "filter": filtered, "stateful": stateful, "scan": scan}
