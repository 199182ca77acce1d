"""What the verdict counts, and that its advice works when it is followed."""

import json
import random
import re

import pytest
import torch
from executorch.exir import ExecutorchBackendConfig
from executorch.exir.passes import MemoryPlanningPass
from support import Function, lower, outputs_of, python
from torch import nn
from torch.export import Dim

import optrail

pytestmark = pytest.mark.slow
RAM = ("planned", "method_allocator", "temp", "registry", "static", "stack")
PLAIN_C = "`optrail fit` writes the file as plain C"


@pytest.fixture(scope="module")
def step():
    module = optrail.as_step(nn.LSTM(1, 3))
    return lower(module, torch.zeros(1, 1), *module.initial_state())


@pytest.fixture(scope="module")
def loop():
    config = ExecutorchBackendConfig(memory_planning_pass=optrail.ScanPlanningPass())
    return lower(optrail.as_scan(nn.GRU(2, 3)), torch.ones(4, 1, 2), config=config)


def words(text):
    return " ".join(str(text).split())


def marks(budget):
    return [(caveat.figure, caveat.status) for caveat in budget.caveats]


def test_fitting_is_decided_to_the_byte(cli, pte_file):
    budget = json.loads(cli("budget", pte_file, "--json").out)
    ram, flash = budget["total_ram_bytes"], budget["total_flash_bytes"]["Os"]
    assert budget["fits"] is None and budget["weight_bytes"] == 72 * 4
    assert ram == sum(budget[f"{part}_bytes"] for part in RAM)
    assert budget["ram_bytes"] == budget["pool_bytes"] + budget["registry_bytes"]
    assert flash == budget["pte_bytes"] + budget["code_bytes"]["Os"]
    assert cli("budget", pte_file, "--ram", ram, "--flash", flash).code == 0
    assert cli("budget", pte_file, "--ram", ram, "--flash", flash - 1).code == 1
    result = cli("budget", pte_file, "--ram", f"{ram - 1:,}")
    text = words(result.out)
    assert result.code == 1 and text.startswith("Does not fit.")
    assert "(1 over)" in text and "of it the method allocator" in text


def test_the_step_does_not_fit_64k_and_estimates_say_what_they_are(step):
    budget = optrail.budget(step, flash="64K")
    text = words(budget)
    assert budget.pte_bytes < 5000 and budget.fits is False
    assert "of it the code" in text and f"ExecuTorch {budget.estimated_for}" in text
    for part in ("Code", "Static data", "Stack"):
        assert re.search(rf"{part} [\d,]+ estimate", text)


def test_the_verdict_is_for_the_fastest_build_that_fits(step):
    sizes = optrail.budget(step).total_flash_bytes
    for flash, level, verdict in (
        (sizes["O2"], "O2", "Fits."),
        (sizes["O2"] - 1, "Os", "Fits."),
        (sizes["Os"], "Os", "May fit."),
    ):
        budget = optrail.budget(step, flash=flash, mhz=80)
        assert budget.optimization == level and str(budget).startswith(verdict)
        assert budget.timing.instructions == budget.instructions[level]


@pytest.mark.parametrize(
    ("deadline", "verdict", "code", "opening"),
    [
        (2.0, "meets", 0, "Fits."),
        (1.1, "meets", 0, "May fit."),
        (0.99, "misses", 1, "Does not fit."),
    ],
)
def test_a_deadline(cli, pte_file, deadline, verdict, code, opening):
    timing = optrail.budget(pte_file, mhz=80).timing
    assert timing.instructions < timing.cycles < timing.seconds * 80e6 * 0.99
    microseconds = round(deadline * timing.seconds * 1e6)
    command = ("budget", pte_file, "--mhz", "80", "--deadline", f"{microseconds}us")
    result, budget = cli(*command), json.loads(cli(*command, "--json").out)
    assert result.code == code and result.out.startswith(opening)
    assert verdict in result.out.lower() and budget["timing"]["verdict"] == verdict
    assert "4 wait states" in words(result.out) and "assumed" in result.out
    without = optrail.budget(pte_file, mhz=80, wait_states=0, flash_width=64)
    assert without.timing.seconds == budget["cycles"]["O2"] / 80e6
    assert "assumed" not in str(without)


def test_a_limit_that_cannot_be_read_is_bad_input(cli, pte_file):
    for flags in (("--ram", "65.536"), ("--deadline", "20ms"), ("--mhz", "fast")):
        result = cli("budget", pte_file, *flags)
        assert (result.code, result.out) == (2, "") and "Traceback" not in result.err


def test_layers_of_one_shape_are_not_taken_for_an_unrolled_one(pte_file):
    deep = lower(nn.Sequential(*(nn.Linear(2, 2) for _ in range(12))), torch.ones(1, 2))
    for pte, is_unrolled in ((pte_file, True), (deep, False)):
        budget = optrail.budget(pte, ram="1K")
        assert "of it the method allocator" in words(budget)
        assert ("recurrent layers as loops" in budget.advice[0]) == is_unrolled


def test_a_file_needs_no_torch(pte_file):
    script = (
        "import sys, optrail; print(optrail.budget(sys.argv[1], flash='1K', mhz=1));"
        "sys.exit('torch' in sys.modules)"
    )
    result = python("-c", script, pte_file)
    assert result.returncode == 0 and "Next:" in result.stdout


def test_unplanned_inputs_and_outputs_count_but_their_views_do_not():
    planning = MemoryPlanningPass(alloc_graph_input=False, alloc_graph_output=False)
    config = ExecutorchBackendConfig(memory_planning_pass=planning)
    model = Function(lambda x: x.view(2, -1).relu())
    budget = optrail.budget(lower(model, torch.ones(100_000), config=config), ram="64K")
    assert budget.unplanned_bytes == 800_000 and budget.ram_bytes < 4096
    assert budget.fits is False and "of it the unplanned tensors" in words(budget)
    assert "outside the arena" in budget.advice[0]


def test_unplanned_state_counts():
    model = Function(lambda self, x: self.sum.add_(x).max(), sum=torch.zeros(50_000))
    config = ExecutorchBackendConfig(
        memory_planning_pass=MemoryPlanningPass(alloc_mutable_buffers=False),
        emit_mutable_buffer_names=True,
    )
    pte = lower(model, torch.ones(1), config=config)
    assert optrail.budget(pte).unplanned_bytes == 200_000


def test_a_loops_weights_are_not_unplanned_ram(loop):
    assert optrail.budget(loop).unplanned_bytes == 0


def test_a_damaged_file_gives_a_budget_or_a_message(loop):
    chance, refused = random.Random(0), 0
    for _ in range(200):
        data = bytearray(loop)
        data[chance.randrange(0, len(data), 4)] = chance.randrange(60)
        try:
            assert "RAM" in str(optrail.budget(data, ram=1, flash=1, mhz=1, deadline=1))
        except optrail.InputError:
            refused += 1
    assert 0 < refused < 200


@pytest.mark.parametrize(
    ("size", "is_open"),
    [
        (Dim("n"), True),
        (Dim.AUTO, True),
        (Dim("n", max=50), False),
        (Dim.STATIC, False),
    ],
)
def test_an_unbounded_dimension_is_flagged(size, is_open):
    args, shapes = (torch.ones(9),), ({0: size},)
    exported = torch.export.export(nn.ReLU(), args, dynamic_shapes=shapes)
    for budget in (
        optrail.budget(nn.ReLU(), args, ram="64K", dynamic_shapes=shapes),
        optrail.budget(exported, ram="64K"),
    ):
        assert (("planned_bytes", "lower bound") in marks(budget)) == is_open
        assert str(budget).startswith("May fit." if is_open else "Fits.")


def test_figures_that_the_file_cannot_give_are_marked():
    sort = optrail.budget(
        lower(Function(lambda x: x.sort()[0]), torch.ones(4)), ram="1M"
    )
    assert marks(sort) == [
        ("temp_bytes", "unverified"),
        ("code_bytes", "lower bound"),
        ("instructions", "lower bound"),
    ]
    config = ExecutorchBackendConfig(external_constants=True)
    apart = optrail.budget(
        lower(nn.Linear(4, 4), torch.ones(4), config=config), ram="1M"
    )
    assert ("pte_bytes", "lower bound") in marks(apart) and not apart.unplanned_bytes
    assert str(sort).startswith("May fit.") and str(apart).startswith("May fit.")


def test_plain_c_is_advised_for_code_and_time_and_works(step):
    limits = {"flash": "64K", "mhz": 80, "deadline": "16kHz"}
    budget = optrail.budget(step, **limits)
    assert len(budget.advice) == 2
    assert all("addmm" in a and PLAIN_C in a for a in budget.advice)
    firmware = optrail.fit(step, **limits)
    assert firmware.fits and firmware.runtime == "c"
    assert optrail.budget(step, flash="1M").advice == ()


@pytest.fixture(scope="module")
def two_way_rnn():
    model, x = outputs_of(nn.RNN(1, 3, bidirectional=True)), torch.ones(4, 1, 1)
    return model, (x,), lower(model, x)


@pytest.fixture(scope="module")
def wide_linear():
    model, x = nn.Linear(128, 256).eval(), torch.ones(1, 128)
    return model, (x,), lower(model, x)


@pytest.mark.parametrize(
    ("name", "limits", "says", "options"),
    [
        ("two_way_rnn", {"ram": "8K"}, "as loops", {}),
        ("wide_linear", {"ram": "32K"}, "131,072 bytes", {}),
        ("wide_linear", {"flash": "64K"}, "--weights int8", {"weights": "int8"}),
    ],
    ids=["unrolled", "arena", "weights"],
)
def test_the_advice_makes_the_model_fit(request, name, limits, says, options):
    model, args, pte = request.getfixturevalue(name)
    (advice,) = optrail.budget(pte, **limits).advice
    assert says in advice and "`optrail fit`" in advice
    assert not re.search("as_s|stream", advice)
    assert optrail.fit(model, args, **limits, **options).fits


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int16])
def test_plain_c_is_advised_for_narrow_integers_and_promises_no_speed(dtype):
    pte = lower(Function(lambda x: x + x), torch.ones(4, dtype=dtype))
    advice = optrail.budget(pte, flash="16K", mhz=1, deadline="1us").advice
    assert len(advice) == 2 and all(PLAIN_C in a and "third" not in a for a in advice)
    firmware = optrail.fit(pte, flash="16K")
    assert firmware.fits and firmware.runtime == "c"


def test_plain_c_is_not_advised_where_it_would_refuse():
    rows = ({0: Dim("rows", max=9)},)
    dynamic = lower(nn.Tanh(), torch.ones(4), dynamic_shapes=rows)
    for pte in (dynamic, lower(nn.Tanh(), torch.ones(4, dtype=torch.double))):
        (advice,) = optrail.budget(pte, flash="16K").advice
        assert "plain C" not in advice
        with pytest.raises(optrail.InputError):
            optrail.fit(pte, runtime="c")
