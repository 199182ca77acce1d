"""A full disk or a read-only folder is a clear error, and loses nothing."""

import errno
import os
import resource
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from c_assembler import Assembler
from c_host import sources

from optrail._base.errors import InputError
from optrail._fit.folder import write_folder
from optrail._pte.reader import load_pte
from optrail._target import host
from optrail._target.compilers import Compiler
from optrail._target.host import HostProgram
from optrail._target.interface import interface_of

FILES = ("model.h", "model.c", "selftest/model_selftest.c")


def write(folder, version, names=FILES):
    text = f"/* Written by optrail. */\n/* model.h, {version} */".encode()
    contents = dict.fromkeys(names, text)
    write_folder(folder, "model", contents, FILES, source=None, overwrite=True)


def everything_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@contextmanager
def files_limited_to(size):
    """Writes past this size fail as on a full disk, in child processes too."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def refuse_changes_in(folder, monkeypatch):
    """As a read-only folder does. Its mode alone would not stop root."""
    replace, unlink = Path.replace, Path.unlink

    def check(path):
        if path.parent == folder:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    def checked_replace(path, target):
        check(target)
        return replace(path, target)

    def checked_unlink(path):
        check(path)
        unlink(path)

    monkeypatch.setattr(Path, "replace", checked_replace)
    monkeypatch.setattr(Path, "unlink", checked_unlink)


@pytest.mark.parametrize("names", [FILES, FILES[:2]], ids=["replacing", "removing"])
@pytest.mark.parametrize("is_foreseen", [True, False])
def test_a_read_only_subfolder_changes_nothing(
    tmp_path, monkeypatch, names, is_foreseen
):
    write(tmp_path, "old")
    before, locked = everything_in(tmp_path), tmp_path / "selftest"
    refuse_changes_in(locked, monkeypatch)
    message = "Permission denied; nothing in it was changed"
    if is_foreseen:
        monkeypatch.setattr(os, "access", lambda path, mode: path != locked)
        message = "selftest is read-only"
    with pytest.raises(InputError, match=message):
        write(tmp_path, "new", names)
    assert everything_in(tmp_path) == before


def test_a_full_disk_changes_nothing(tmp_path):
    write(tmp_path / "old", "old")
    before = everything_in(tmp_path)
    for folder in ("old", "new/deeper"):
        with files_limited_to(1 << 20), pytest.raises(InputError, match="too large"):
            write(tmp_path / folder, "new" * (1 << 20))
    assert everything_in(tmp_path) == before


def test_old_files_that_cannot_be_put_back_are_kept(tmp_path, monkeypatch):
    write(tmp_path, "old")
    replace = Path.replace

    def works_once(path, target):
        refuse_changes_in(tmp_path, monkeypatch)
        replace(path, target)

    monkeypatch.setattr(Path, "replace", works_once)
    with pytest.raises(InputError, match="the old files are in") as caught:
        write(tmp_path, "new")
    kept = Path(str(caught.value).rpartition(" are in ")[2])
    assert "old" in (kept / "model.h").read_text()


@pytest.fixture
def widening(tmp_path, monkeypatch):
    """A model whose output is 1,000 times its input's size. It builds in tmp_path."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    calls = Assembler(constants=0)
    pte = calls.pte([calls.call("repeat.out", torch.ones(1), [1000])])
    return sources(pte), interface_of(load_pte(pte))


def assert_blames_the_temporary_folder(caught, folder):
    # A subclass would pass for a model that plain C cannot run.
    assert caught.type is InputError
    assert f"the temporary folder {folder} cannot be written" in str(caught.value)
    assert not list(folder.glob("optrail-*"))


def test_no_room_for_the_sources_or_the_calls(widening, tmp_path):
    files, interface = widening
    with pytest.raises(InputError) as caught, files_limited_to(1 << 20):
        HostProgram({**files, "large.h": " " * (1 << 21)}, interface)
    assert_blames_the_temporary_folder(caught, tmp_path)
    program, count = HostProgram(files, interface), 1 << 20
    with pytest.raises(InputError) as caught, files_limited_to(1 << 20):
        program.run([np.ones((count, 1))], np.zeros(count, bool))
    assert_blames_the_temporary_folder(caught, tmp_path)


def test_no_room_for_the_compilers_output(widening, tmp_path, monkeypatch):
    failing = "echo 'ld: final link failed: No space left on device' >&2; exit 1"
    compiler = Compiler("cc", (("sh", "-c", failing),))
    monkeypatch.setattr(host, "host_compiler", lambda: compiler)
    with pytest.raises(InputError, match="No space left") as caught:
        HostProgram(*widening)
    assert_blames_the_temporary_folder(caught, tmp_path)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="it needs /dev/full")
def test_no_room_for_the_results(widening, tmp_path, monkeypatch):
    program = HostProgram(*widening)
    make_folder = tempfile.mkdtemp

    def with_full_results(*arguments):
        folder = make_folder(*arguments)
        Path(folder, "results").symlink_to("/dev/full")
        return folder

    monkeypatch.setattr(tempfile, "mkdtemp", with_full_results)
    with pytest.raises(InputError, match="No space left") as caught:
        program.run([np.ones((1, 1))], [False])
    assert_blames_the_temporary_folder(caught, tmp_path)
