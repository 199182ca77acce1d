"""The install page's first commands, with the address that a hosted build gives."""

import re
import subprocess

from built import ROOT
from support import tool


def test_its_first_commands_give_a_clone_with_an_environment(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs/_ext")
    from optrail_site import pages

    hosted = tmp_path / "owner/project.git"
    subprocess.run([tool("git"), "init", "-q", "--bare", hosted], check=True)
    monkeypatch.setenv("GITHUB_SERVER_URL", tmp_path.as_uri())
    monkeypatch.setenv("GITHUB_REPOSITORY", "owner/project")
    source = [(ROOT / "docs/install.md").read_text()]
    pages._name_the_repository(None, "install", source)
    commands = re.search(r"```sh\n(.*?)```", source[0], re.DOTALL)[1]
    printed = subprocess.check_output(
        ["sh", "-ec", f"{commands}command -v pip"], cwd=tmp_path, text=True
    )
    assert printed.strip() == str(tmp_path / "optrail/.venv/bin/pip")
    assert (tmp_path / "optrail/.git").is_dir()
