import gc
import io
import os
import sys
from types import SimpleNamespace

import platformdirs
import pytest
from hypothesis import Phase, settings

from optrail._base.noise import filter_known_warnings
from optrail._kernels import kernel_lists

# Explaining a failure runs a test hundreds of times more, under a tracer.
_PHASES = set(Phase) - {Phase.explain}
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, phases=_PHASES
)
settings.load_profile("seeded")
# Two test processes share two cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
filter_known_warnings()
# Imports and lowerings make millions of objects, and the default sweeps them too often.
gc.set_threshold(100_000)


def pytest_addoption(parser):
    parser.addoption(
        "--rewrite-golden", action="store_true", help="write tests/golden again"
    )


def pytest_collection_finish():
    gc.freeze()  # The libraries are imported by now, and stay.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"A skip fails in CI. {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _a_cache_of_its_own(tmp_path_factory):
    # zig keeps the user's, where its support library is already built.
    os.environ.setdefault("ZIG_GLOBAL_CACHE_DIR", platformdirs.user_cache_dir("zig"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _gradients_on():
    """A lowering that fails can leave them off, and so change a later test."""
    yield
    if torch := sys.modules.get("torch"):
        torch.set_grad_enabled(True)


@pytest.fixture(scope="session")
def walk():
    """The guide's model at every stage."""
    import torch
    from executorch import exir

    import optrail

    model, args = optrail.example.build()
    exported = torch.export.export(model, args)
    aten, core = optrail.stage(exported), optrail.stage(exported.run_decompositions())
    edge_program = exir.to_edge(exported)
    edge = optrail.stage(edge_program)
    program = edge_program.to_executorch()
    return SimpleNamespace(
        aten=aten,
        core=core,
        edge=edge,
        final=optrail.stage(program),
        pte=program.buffer,
    )


@pytest.fixture
def pte_file(walk, tmp_path):
    path = tmp_path / "lstm.pte"
    path.write_bytes(walk.pte)
    return path


@pytest.fixture
def no_checkout(monkeypatch, tmp_path):
    monkeypatch.delenv("EXECUTORCH_ROOT", raising=False)
    monkeypatch.setattr(kernel_lists, "DOWNLOADS", tmp_path / "no-downloads")


@pytest.fixture
def cli(capfd):
    """Run the command in this process."""
    from optrail._cli.process import run

    def call(*arguments):
        out = io.StringIO()
        capfd.readouterr()
        code = run(list(map(str, arguments)), out)
        return SimpleNamespace(
            code=code, out=out.getvalue(), err=capfd.readouterr().err
        )

    return call
