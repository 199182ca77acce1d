"""GitHub's parallel jobs must run, between them, all that `.ci/run` does."""

import os
import re
import subprocess

import yaml
from support import ROOT, tool

JOBS = yaml.safe_load((ROOT / ".github/workflows/guide.yml").read_text())["jobs"]


def commands_of(*targets):
    """What make would run for these targets, once the environment exists."""
    dry_run = [tool("make"), "--dry-run", "--assume-old=.venv/ready", *targets]
    # Without the flags of any make that is running these tests.
    environment = {"PATH": os.environ["PATH"]}
    listing = subprocess.check_output(dry_run, cwd=ROOT, env=environment, text=True)
    return listing.splitlines()


def targets_of(job):
    scripts = "\n".join(step.get("run", "") for step in job["steps"])
    return " ".join(re.findall(r"^(?:make|\.ci/run) (.+)", scripts, re.M)).split()


def test_the_jobs_run_each_command_of_the_whole_check_once():
    default = re.search(r"set -- ([\w -]+);", (ROOT / ".ci/run").read_text())[1]
    in_jobs = []
    for job in JOBS.values():
        if targets := targets_of(job):
            in_jobs += commands_of(*targets)
    assert any("pytest" in command for command in in_jobs)
    assert sorted(in_jobs) == sorted(commands_of(*default.split()))


def test_the_checks_run_side_by_side_and_publishing_waits_for_all():
    checks = {name: job for name, job in JOBS.items() if name != "publish"}
    assert not any("needs" in job for job in checks.values())
    assert sorted(JOBS["publish"]["needs"]) == sorted(checks)
