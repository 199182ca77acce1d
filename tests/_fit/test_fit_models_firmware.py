"""The benchmark's architectures, from the script to the emulator."""

import re
import runpy

import numpy as np
import pytest
import torch
from support import ROOT
from toolchain import OnHost
from torch.utils._pytree import tree_leaves

import optrail

pytestmark = pytest.mark.slow

SCRIPT = ROOT / "benchmarks/architectures.py"


def built(name):
    model, args = runpy.run_path(SCRIPT)[name]()
    return model.requires_grad_(False), [0.3 * torch.randn_like(x) for x in args]


def fitted(name, **options):
    return optrail.fit(f"{SCRIPT}:{name}", compiler="zig", **options)


def close(actual, expected):
    for ours, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "name", ["activity", "attention", "keywords", "cell_amplifier"]
)
def test_plain_c_matches_eager_on_the_emulator(name):
    model, args = built(name)
    close(fitted(name, runtime="c").emulator().run(*args), model(*args))


@pytest.mark.parametrize(
    ("name", "ram", "time"), [("activity", 3072, 1), ("amplifier", 1536, 0)]
)
def test_streams_are_small_and_right_on_both_runtimes(name, ram, time, tmp_path):
    fit = fitted(name, stream=True, runtime="executorch", output=tmp_path / "out")
    assert fit.runtimes["c"].ram_bytes <= ram
    model, (x,) = built(name)
    samples, expected = [s.numpy() for s in x.split(1, time)], model(x)
    board, host = fit.emulator(), OnHost(tmp_path / "out")
    assert host.call("init") == 0
    for _ in range(2):
        plain = np.stack([board.run(sample) for sample in samples])
        for ys in (plain, host.outputs(samples, plain.shape[1:])):
            close(ys[-1] if name == "activity" else ys[:, 0], expected)
        board.reset()
        host.call("reset")


def test_voice_detection_in_int8_fits_a_small_part():
    fit = fitted("voice", weights="int8", flash="384K", ram="32K")
    assert fit.fits and fit.cycles <= 1_400_000
    model, args = built("voice")
    assert abs(fit.emulator().run(*args)[0] - model(*args)[0].numpy()).max() < 0.01
    assert "transform" in " ".join(fit.weight_errors)


def test_a_refused_stream_names_the_layer_and_writes_nothing(cli, tmp_path):
    result = cli("fit", f"{SCRIPT}:keywords", "--stream", "-o", tmp_path / "out")
    assert result.code == 1 and "blocks.4 (Conv2d)" in result.err
    assert not (tmp_path / "out").exists()


def test_every_command_of_the_reference_page_works_as_printed(
    cli, tmp_path, monkeypatch
):
    page, folder = (ROOT / "docs/fit.md").read_text(), tmp_path / "firmware"
    script = re.search(r"```{code-cell} python\n(.*?)```", page, re.DOTALL)[1]
    (save,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(script)
    exec(save, {})
    commands = re.findall(r"optrail (\w+ model.py [^`\n]*)", page)
    streamed, checked, rounded, _ = results = [cli(*each.split()) for each in commands]
    assert [result.code for result in results] == [0, 0, 0, 0]
    assert not any("different C interface" in result.err for result in results)
    assert streamed.out.startswith("Fits.") and "On 40 recordings" in checked.out
    assert "Stored 3,360 weights as int8" in " ".join(rounded.out.split()), "the GRU's"
    files = (path for path in folder.rglob("*") if path.is_file())
    assert all(f"`{path.relative_to(folder).as_posix()}`" in page for path in files)
    prototypes = re.findall(r"^\w+ model_\w+\(.*\);", page, re.MULTILINE)
    header = (folder / "model.h").read_text()
    assert len(prototypes) == 3 and all(each in header for each in prototypes)
    assert "MODEL_HOP 1\n" in header and "MODEL_DELAY 0\n" in header
    assert OnHost(folder).call("selftest") == 0

    unstreamed = cli(*commands[1].replace("--stream", "").split())
    assert "was float32 [1, 1, 3] and is float32 [1, 50, 3]" in unstreamed.err
