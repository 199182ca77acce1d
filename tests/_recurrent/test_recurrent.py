"""The converted forms in eager mode: results, copies and refusals."""

import copy
import threading
import warnings
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Function, layers
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.nn.utils.rnn import pack_sequence
from torch.utils._pytree import tree_leaves

import optrail
from optrail._torch import eager
from optrail._torch.job import Entry

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")

CONVERTERS = ["as_step", "as_stateful", "as_scan"]
seeded = settings(max_examples=80)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def inputs(rnn, batch, warm):
    """Return 12 steps in the layer's layout, and a state that is not zero."""
    shape = (12,) if batch is None else (batch, 12) if rnn.batch_first else (12, batch)
    x, earlier = torch.randn(2, *shape, rnn.input_size, dtype=rnn.weight_ih_l0.dtype)
    return x, rnn(earlier)[1] if warm else None


@pytest.mark.slow
@seeded
@given(layers(st.just(False)), st.integers(1, 3), st.booleans())
def test_step_forms_match_the_layer(rnn, batch, warm):
    x, hx = inputs(rnn, batch, warm)
    expected, final = rnn(x, hx)
    time = int(rnn.batch_first)
    step = optrail.as_step(rnn)
    stateful = optrail.as_stateful(rnn, hx, batch=batch)
    state = step.state_from(hx) if warm else step.initial_state(batch)
    for x_t, y_t in zip(x.unbind(time), expected.unbind(time), strict=True):
        y, *state = step(x_t, *state)
        torch.testing.assert_close(y, y_t)
        torch.testing.assert_close(stateful(x_t), y_t)
    torch.testing.assert_close(state, step.state_from(final))
    torch.testing.assert_close(stateful.state, state)
    stateful.reset()
    torch.testing.assert_close(stateful(x.select(time, 0)), expected.select(time, 0))


@pytest.mark.slow
@seeded
@given(layers(st.booleans()), st.sampled_from([None, 1, 3]), st.booleans())
def test_scan_matches_the_layer(rnn, batch, warm):
    x, hx = inputs(rnn, batch, warm)
    torch.testing.assert_close(optrail.as_scan(rnn)(x, hx=hx), rnn(x, hx))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_kept(dtype):
    rnn = nn.GRU(2, 3, dtype=dtype)
    x = torch.randn(5, 1, 2, dtype=dtype)
    torch.testing.assert_close(optrail.as_scan(rnn)(x), rnn(x), atol=0.02, rtol=0)


def test_state_runs_layer_by_layer():
    step = optrail.as_step(nn.LSTM(1, 4, num_layers=2, proj_size=2))
    state = step.initial_state(batch=3)
    assert [tuple(part.shape) for part in state] == [(3, 2), (3, 4), (3, 2), (3, 4)]
    assert len({part.data_ptr() for part in state}) == 4


@pytest.mark.parametrize("name", CONVERTERS)
def test_original_is_untouched_and_unshared(name):
    # With a size of 1 a transpose is already contiguous, so it could stay a view.
    rnn = nn.GRU(1, 1)
    before, random = copy.deepcopy(rnn.state_dict()), torch.get_rng_state()
    for tensor in getattr(optrail, name)(rnn).state_dict().values():
        tensor.fill_(7)
    torch.testing.assert_close(rnn.state_dict(), before, atol=0, rtol=0)
    assert rnn.training and all(p.requires_grad for p in rnn.parameters())
    assert torch.equal(torch.get_rng_state(), random)


def test_stateful_does_not_write_into_hx():
    hx = torch.ones(1, 3)
    stateful = optrail.as_stateful(nn.GRU(1, 3), hx)
    stateful(torch.ones(1, 1, requires_grad=True))
    assert torch.equal(hx, torch.ones(1, 3))
    assert not stateful.state[0].requires_grad


class Tagger(nn.Module):
    """Uses a layer twice, and the attributes that real models use."""

    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(3, 3)
        self.blocks = nn.ModuleDict({"again": self.rnn, "head": nn.Linear(3, 2)})

    def forward(self, x):
        self.rnn.flatten_parameters()
        like = next(self.rnn.parameters())
        h = like.new_ones(self.rnn.num_layers, x.shape[1], self.rnn.hidden_size)
        x, h = self.rnn(x, h)
        return self.blocks["head"](self.blocks["again"](input=x, hx=h)[0])


def test_scan_copies_a_whole_model():
    model, x = Tagger(), torch.randn(6, 2, 3)
    looped = optrail.as_scan(model)
    torch.testing.assert_close(looped(x), model(x))
    assert type(looped) is Tagger and type(model.rnn) is nn.GRU
    assert not any(isinstance(module, nn.RNNBase) for module in looped.modules())
    assert looped.rnn is looped.blocks["again"]
    ours, theirs = ({p.data_ptr() for p in m.parameters()} for m in (looped, model))
    assert not ours & theirs


REWEIGHTINGS = {
    "pruned": lambda layer, name: prune.l1_unstructured(layer, name, 0.5),
    "weight norm": parametrizations.weight_norm,
    "old weight norm": nn.utils.weight_norm,
    "spectral norm": parametrizations.spectral_norm,
    "old spectral norm": nn.utils.spectral_norm,
}


@pytest.mark.parametrize("name", CONVERTERS)
@pytest.mark.parametrize("reweight", REWEIGHTINGS.values(), ids=REWEIGHTINGS)
def test_computed_weights_are_read_as_they_are_now_and_left_alone(name, reweight):
    rnn, x = reweight(nn.GRU(2, 3), "weight_hh_l0"), torch.randn(1, 1, 2)
    with torch.no_grad():  # As a checkpoint would, so that a stored result is stale.
        for parameter in rnn.parameters():
            parameter.add_(torch.randn_like(parameter))
    before = copy.deepcopy(rnn.state_dict())
    converted = getattr(optrail, name)(rnn)
    torch.testing.assert_close(rnn.state_dict(), before, atol=0, rtol=0)
    h = torch.ones(1, 1, 3)
    if name == "as_stateful":
        converted.state[0].copy_(h[0])
    args = {"as_scan": (x, h), "as_step": (x[0], h[0]), "as_stateful": (x[0],)}[name]
    actual = converted(*args)[0]
    torch.testing.assert_close(actual.flatten(), rnn.eval()(x, h)[0].flatten())


@pytest.mark.parametrize("reweight", REWEIGHTINGS.values(), ids=REWEIGHTINGS)
def test_scan_copies_a_model_that_deepcopy_cannot(reweight):
    def forward(self, x):
        y, self.hidden = self.rnn(x, self.hidden)
        return self.head(y)

    head, x = reweight(nn.Linear(3, 2), "weight"), torch.randn(4, 1, 2)
    parts = {"rnn": nn.LSTM(2, 3), "hidden": None, "lock": threading.Lock()}
    model = Function(forward, head=head, **parts)
    model(x)
    before, hidden = copy.deepcopy(model.train().state_dict()), model.hidden
    looped = optrail.as_scan(model)
    actual = looped(x)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert model.hidden is hidden
    torch.testing.assert_close(actual, model(x))


def test_a_lambda_in_the_copy_calls_the_copys_layers():
    model = Function(lambda self, x: self.scale(self.rnn(x)[0]), rnn=nn.GRU(3, 3))
    model.norm = nn.BatchNorm1d(3)
    model.scale = lambda y: model.norm(y)
    looped = optrail.as_scan(model)
    looped(torch.randn(4, 3))
    assert (model.norm.num_batches_tracked, looped.norm.num_batches_tracked) == (0, 1)


GLOBAL_LAYER = nn.GRU(1, 1)


class UsesAGlobal(Tagger):
    def forward(self, x):
        return GLOBAL_LAYER(x)


def test_scan_refuses_to_leave_a_layer_unconverted():
    by_name, by_closure = Tagger(), Tagger()
    by_name.encode = lambda x: by_name.rnn(x)[0]
    layer = by_closure.rnn
    by_closure.steps = [lambda x: layer(x)]
    for model, name in ((by_name, "'rnn'"), (by_closure, "'rnn'"), (UsesAGlobal(), "")):
        with pytest.raises(ValueError, match=f"{name} is called through.*unconverted"):
            optrail.as_scan(model)


def test_scan_converts_a_layer_in_a_plain_list():
    model = Function(lambda self, x: self.layers[0](x), layers=[nn.GRU(1, 2)])
    looped, x = optrail.as_scan(model), torch.randn(3, 1)
    assert not isinstance(looped.layers[0], nn.GRU)
    torch.testing.assert_close(looped(x), model(x))


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(
    "kind",
    [nn.LSTMCell, nn.GRUCell, nn.RNNCell, partial(nn.RNNCell, nonlinearity="relu")],
)
def test_step_forms_match_a_cell(kind, bias):
    cell, xs = kind(2, 3, bias=bias), torch.randn(6, 2, 2)
    hx = cell(xs[0])
    step, stateful = optrail.as_step(cell), optrail.as_stateful(cell, hx)
    state = step.state_from(hx)
    for x in xs:
        hx = cell(x, hx)
        y, *state = step(x, *state)
        torch.testing.assert_close(state, tree_leaves(hx))
        torch.testing.assert_close((y, stateful(x)), (state[0], state[0]))
    unbatched = step.state_from(cell(xs[0, 0]))
    torch.testing.assert_close(unbatched, step.state_from(cell(xs[0, :1])))


@pytest.mark.parametrize("name", CONVERTERS)
def test_live_dropout_warns(name):
    rnn = nn.LSTM(2, 3, num_layers=2, dropout=0.5)
    with pytest.warns(UserWarning, match="dropout=0.5") as caught:
        getattr(optrail, name)(rnn)
    assert caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        getattr(optrail, name)(rnn.eval())


def test_dropout_is_never_applied():
    rnn, x = nn.LSTM(2, 3, num_layers=2, dropout=0.5).eval(), torch.randn(5, 1, 2)
    torch.testing.assert_close(optrail.as_scan(rnn).train()(x), rnn(x))


class Doubled(nn.LSTM):
    def forward(self, x):
        return super().forward(2 * x)


@pytest.mark.parametrize("name", CONVERTERS)
def test_layers_with_other_behaviour_are_refused(name):
    convert = getattr(optrail, name)
    with pytest.raises(TypeError, match="Doubled.*its own forward"):
        convert(Doubled(1, 3))
    patched = nn.GRU(1, 3)
    patched.forward = lambda x: x
    with pytest.raises(TypeError, match="its own forward"):
        convert(patched)
    hooked = nn.GRU(1, 3)
    hooked.register_forward_pre_hook(lambda _, args: 2 * args[0])
    with pytest.raises(ValueError, match="forward hooks"):
        convert(hooked)
    with pytest.raises(TypeError, match="only real floats"):
        convert(nn.RNN(1, 3, dtype=torch.complex64))
    with pytest.raises(TypeError, match="got str"):
        convert("model.pt")


@pytest.mark.parametrize("name", ["as_step", "as_stateful"])
def test_step_forms_say_why_they_refuse(name):
    convert = getattr(optrail, name)
    with pytest.raises(ValueError, match="needs the whole sequence. Use as_scan"):
        convert(nn.LSTM(1, 3, bidirectional=True))
    with pytest.raises(TypeError, match="Pass its layer 'rnn'"):
        convert(Tagger())
    with pytest.raises(TypeError, match="bidirectional layer, so give the whole"):
        convert(nn.Sequential(nn.GRU(1, 1, bidirectional=True)))


def test_scan_names_what_it_cannot_convert():
    with pytest.raises(ValueError, match="Linear has no nn.LSTM"):
        optrail.as_scan(nn.Linear(1, 1))
    with pytest.raises(TypeError, match="The layer 'encoder'"):
        optrail.as_scan(nn.ModuleDict({"encoder": Doubled(1, 3)}))


def test_step_checks_its_inputs():
    step = optrail.as_step(nn.LSTM(1, 3))
    x, (h, c) = torch.zeros(1, 1), step.initial_state()
    with pytest.raises(ValueError, match=r"\(batch, 1\), got \(1, 5, 1\)"):
        step(torch.zeros(1, 5, 1), h, c)
    with pytest.raises(ValueError, match=r"state\[0\] must have shape \(2, 3\)"):
        step(torch.zeros(2, 1), h, c)
    with pytest.raises(TypeError, match=r"step\(x, \*state\)"):
        step(x, (h, c))
    with pytest.raises(TypeError, match="float64, but the weights are torch.float32"):
        step(x.double(), h, c)
    with pytest.raises(ValueError, match="positive integer"):
        step.initial_state(0)
    with pytest.raises(ValueError, match="One tensor was given for two inputs"):
        torch.export.export(step, (x, h, h))


def test_stateful_checks_its_inputs():
    rnn = nn.GRU(1, 3)
    with pytest.raises(ValueError, match="batch is 3, but hx is for 2"):
        optrail.as_stateful(rnn, torch.zeros(1, 2, 3), batch=3)
    stateful = optrail.as_stateful(rnn)
    with pytest.raises(ValueError, match=r"\(1, 1\), got \(2, 1\)"):
        stateful(torch.zeros(2, 1))
    with pytest.raises(ValueError, match="contains this layer"):
        stateful.to_executorch(nn.Linear(1, 1), (torch.zeros(1, 1),))
    with pytest.raises(ValueError, match="Give args"):
        stateful.to_executorch(nn.Sequential(stateful))


def test_scan_checks_its_inputs():
    lstm, x = optrail.as_scan(nn.LSTM(1, 3)), torch.zeros(5, 2, 1)
    with pytest.raises(TypeError, match="PackedSequence"):
        lstm(pack_sequence([torch.zeros(2, 1)]))
    with pytest.raises(ValueError, match=r"\(time, batch, 1\), got \(5, 2, 4\)"):
        lstm(torch.zeros(5, 2, 4))
    with pytest.raises(ValueError, match="at least one time step"):
        lstm(x[:0])
    with pytest.raises(TypeError, match="pair of tensors"):
        lstm(x, torch.zeros(2, 2, 3))
    with pytest.raises(ValueError, match=r"c_0 must have shape \(1, 2, 3\)"):
        lstm(x, (torch.zeros(1, 2, 3), torch.zeros(1, 1, 3)))
    with pytest.raises(TypeError, match="hx must be a tensor"):
        optrail.as_scan(nn.GRU(1, 3))(x, (torch.zeros(1, 2, 3),))


def test_a_global_with_the_name_of_an_attribute_is_not_the_models(monkeypatch):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = nn.GRU(1, 2)

        def forward(self, x):
            return self.rnn(x)[0]

    model, x = Model(), torch.randn(3, 1)
    monkeypatch.setitem(globals(), "rnn", model.rnn)
    torch.testing.assert_close(optrail.as_scan(model)(x), model(x))
    with eager.stand_in_for(Entry(model, (x,), {})) as stand_in:
        assert stand_in is not model
