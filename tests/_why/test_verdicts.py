"""Verdicts: that they are true, who earns them, and how they are kept."""

import csv
import io
import json
import multiprocessing
import random
import sys
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import pytest
import torch
from support import Function
from torch import nn

import optrail
from optrail._inspect.findings.finding import BLOCKING_STAGES
from optrail._why import catalogue, lookup, store, sweep, trials, workers
from optrail._why.explanation import why_json
from optrail._why.trials import SampleTrial
from optrail._why.verdicts import Verdicts

x, image = torch.randn(2, 4), torch.randn(1, 4, 8, 8)
#: Calls as a user would write them, with whether each runs.
CALLS = {
    "batch_norm": (True, nn.BatchNorm2d(4).eval(), image),
    "reshape": (True, Function(lambda x: x.reshape(4, 2)), x),
    "dropout": (True, nn.Dropout().eval(), x),
    "relu_": (True, Function(lambda x: x.relu_()), x),
    "lstm_cell": (True, nn.LSTMCell(4, 3).eval(), x),
    "argsort": (False, Function(torch.argsort), x),
    "max_pool3d": (False, nn.MaxPool3d(2), image[None]),
    "embedding_bag": (False, nn.EmbeddingBag(5, 3), *torch.tensor([[1, 2], [0, 1]])),
    "torch.rand": (False, Function(lambda: torch.rand(2, 4))),
    "aten::unfold": (False, Function(lambda x: x.unfold(1, 2, 1)), x),
}


@pytest.fixture(scope="module")
def answers():
    """On other versions than the pinned ones, this lowers their samples."""
    return dict(zip(CALLS, lookup.explain(list(CALLS)), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_why_agrees_with_inspect(answers, name):
    runs, model, *args = CALLS[name]
    report = json.loads(optrail.inspect(model, tuple(args)).to_json())
    (answer,) = json.loads(why_json([answers[name]]))["operators"]
    assert answer["runs"] is runs
    assert answer["blocked_at"] == report["blocked_at"]
    assert answer["becomes"] == [n for n in report["operators"] if n != "aten::copy_"]


@pytest.mark.pinned
def test_the_shipped_file_is_for_the_pinned_versions_and_as_the_sweep_writes_it():
    assert trials.SHIPPED.read_text() == trials.dumps(store.shipped())


@pytest.mark.pinned
@pytest.mark.parametrize("name", ["convolution", "_softmax", "slice_copy.Tensor"])
def test_what_only_other_calls_become_has_a_verdict_too(name):
    inner = {s: found for s, found in store.shipped().items() if s.startswith("aten::")}
    outer = {s: found for s, found in store.shipped().items() if s not in inner}
    assert set(inner) <= set(sweep.inner_sources(outer))
    answer = optrail.why(name)
    assert answer.runs and len(answer.becomes) == 1 and name in answer.becomes[0]


@pytest.mark.pinned
@pytest.mark.parametrize("layer", ["LSTM", "GRU", "RNN"])
@pytest.mark.parametrize("form", ["", "Cell"])
def test_each_recurrent_layer_has_a_verdict(layer, form):
    answer = optrail.why(f"nn.{layer}{form}")
    assert answer.runs and {"aten::addmm.out", "aten::tanh.out"} <= set(answer.becomes)


@pytest.mark.pinned
def test_lstm_becomes_what_the_guides_model_does(walk):
    # The bare layer returns its last state too, through a view.
    wanted = {*optrail.read_pte(walk.pte).operators, "aten::view_copy.out"}
    for spelling in ("lstm", "nn.LSTM", "aten::lstm.input"):
        assert set(optrail.why(spelling).becomes) == wanted


def test_only_what_a_sample_exercises_earns_its_verdict():
    sort, copy = "aten::sort.values", "aten::view_copy.out"
    verdicts = Verdicts(
        {
            "op_db:torch.a": (
                SampleTrial("a()", ("aten::a.x",), "runs", ("aten::b.out",)),
            ),
            "op_db:torch.c": (
                SampleTrial(
                    "c()", ("aten::c.x", "aten::d.x"), "kernels", (sort, copy), (sort,)
                ),
            ),
        }
    )
    names = ("a.x", "a.y", "b.out", "c.x", "d.x", "sort.values", "view_copy.out")
    found = [verdicts.of(f"aten::{name}").runs for name in names]
    assert found == [True, None, True, None, None, False, None]
    assert verdicts.of(sort).becomes == (sort,)


@pytest.fixture
def elsewhere(monkeypatch, tmp_path):
    """As on versions that the package has no verdicts for, with an empty cache."""
    monkeypatch.setattr(trials, "libraries", lambda: "torch 9 and executorch 9")
    folder = tmp_path / "cache" / "optrail"
    monkeypatch.setattr(store.platformdirs, "user_cache_path", lambda *_, **__: folder)
    return store.cache_folder()


def cached(folder, sources):
    """What a later process finds without lowering anything."""
    with mock.patch.object(workers, "lowered", return_value=()):
        return dict(store.fetch(list(sources), folder))


@pytest.mark.slow
@pytest.mark.pinned
def test_a_seeded_subset_lowers_afresh_to_the_shipped_trials(elsewhere):
    shipped, pick = store.shipped(), random.Random(0)
    kinds = [lambda s, k=k: s.startswith(k) for k in ("own", "module_db", "aten::")]
    kinds += [
        lambda s, outcome=outcome: shipped[s][0].outcome == outcome
        for outcome in (trials.RUNS, *BLOCKING_STAGES)
    ]
    small = [s for s, found in shipped.items() if len(found) == 1]
    subset = [pick.choice(list(filter(kind, small))) for kind in kinds]
    state = torch.get_rng_state()
    assert store.on_demand(subset) == {source: shipped[source] for source in subset}
    assert cached(elsewhere, subset) == {s: shipped[s] for s in subset}
    assert torch.equal(state, torch.get_rng_state())
    assert "torch.testing._internal.common_utils" not in sys.modules


STAND_IN = f"""
import json, os, sys
def reply(value):
    print("Upstream's noise.", {workers.MARK!r} + json.dumps(value), flush=True)
if not sys.argv[1:]:
    reply("op_db:torch.reshape")
for source in sys.argv[1:]:
    reply(source)
    with open(os.environ["ASKED"], "a") as asked:
        print(source, file=asked)
    if source == "crash":
        os._exit(139)
    reply([["reshape()", "reshape.default", "execute", "", ""]])
"""


@pytest.fixture
def asked(elsewhere, monkeypatch, tmp_path):
    """A worker by whose word `reshape` fails. It tells what it was asked for."""
    log = tmp_path / "asked"
    log.touch()
    monkeypatch.setenv("ASKED", str(log))
    monkeypatch.setattr(workers, "_WORKER", [sys.executable, "-S", "-c", STAND_IN])
    return lambda: log.read_text().split()


def in_a_new_process(query):
    store._in_memory.clear()
    return optrail.why(query).runs


def test_other_versions_lower_once_and_never_borrow_a_verdict(asked, monkeypatch):
    assert [in_a_new_process("reshape") for _ in range(2)] == [False, False]
    assert asked() == ["op_db:torch.reshape"]
    assert optrail.why("aten::lstm.input").runs is None  # Its sample called another.
    monkeypatch.setattr(trials, "libraries", lambda: "torch 9 and executorch 10")
    assert in_a_new_process("reshape") is False
    assert asked().count("op_db:torch.reshape") == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: text[:-20],
        lambda text: "[]",
        lambda text: "[" * 100_000,
        lambda text: text.replace('"execute"', '"maybe"'),
        lambda text: text.replace('"execute", ""', '"execute", 3'),
        lambda text: text.replace("execute", "runs").replace("torch 9", "torch 8"),
    ],
)
def test_a_damaged_cache_is_mended(asked, elsewhere, damage):
    optrail.why("reshape")
    (file,) = elsewhere.iterdir()
    whole = file.read_text()
    file.write_text(damage(whole))
    assert in_a_new_process("reshape") is False and file.read_text() == whole


def test_an_unwritable_cache_does_no_harm(asked, tmp_path):
    (tmp_path / "cache").write_text("a file, where a folder should be")
    assert [optrail.why("reshape").runs for _ in range(2)] == [False, False]
    assert len(asked()) == 1


def test_two_processes_at_once_share_a_cache(asked, elsewhere):
    sources = [f"op_db:torch.{n}" for n in range(20)]
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        first, second = pool.map(store.on_demand, [sources, sources])
    assert first == second == cached(elsewhere, sources)
    assert len(first) == len(list(elsewhere.iterdir())) == 20


def test_a_crash_costs_only_its_own_sample_and_is_not_kept(asked, elsewhere):
    found = store.on_demand(["before", "crash", "after"])
    assert [len(some) for some in found.values()] == [1, 0, 1]
    assert list(cached(elsewhere, found)) == ["before", "after"]


def test_a_worker_that_cannot_start_gives_its_reason(elsewhere, monkeypatch):
    without_packages = [sys.executable, "-I", "-S", "-c", "import expecttest"]
    monkeypatch.setattr(workers, "_WORKER", without_packages)
    with pytest.warns(UserWarning, match="could not be lowered.*'expecttest'"):
        assert optrail.why("reshape").runs is None


def test_the_catalogue_has_only_the_verdicts_of_a_sweep_on_these_versions(
    asked, monkeypatch, capsys
):
    names = ["aten::reshape.default", "aten::tanh.default"]
    monkeypatch.setattr(catalogue.schemas, "registered", lambda: names)
    monkeypatch.setattr(optrail.OperatorFacts, "onnx", None)
    shipped = trials.SHIPPED.read_bytes()

    def verdicts():
        catalogue.write_csv(text := io.StringIO())
        return [row["runs"] for row in csv.DictReader(text.getvalue().splitlines())]

    assert verdicts() == ["not known", "not known"]
    assert sweep.main([]) == 0
    assert verdicts() == ["no", "not known"]
    assert sweep.main(["--check"]) == 1
    assert '+"op_db:torch.reshape": [["reshape()"' in capsys.readouterr().out
    assert trials.SHIPPED.read_bytes() == shipped
