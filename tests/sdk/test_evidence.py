"""Evidence is checked for what it says."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from squadbus import Refused
from squadbus.sdk.reports_of_tests import read_report
from tests.sdk.test_governed_work import git, repository

# What cargo, Jest, Mocha, Node.js and Vitest wrote for two tests that pass, one that fails, and none.
REPORTS = json.loads(Path(__file__).with_name("runner_reports.json").read_text())


def verdict(content):
    tally = read_report(content)
    return "fail" if tally.failed else "pass" if tally.passed else "none"


@pytest.mark.parametrize("name", REPORTS)
def test_a_real_runners_report_is_read(name):
    expected = {"pass": ["pass"], "fail": ["fail"], "none": ["none", "fail"]}[name.partition(".")[0]]
    content = REPORTS[name].encode()
    for saved in (content, b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n")):
        assert verdict(saved) in expected


@pytest.mark.parametrize(("body", "expected"), [("pass", "pass"), ("1 / 0", "fail"), ("self.skipTest('no')", "none")])
def test_pytests_and_unittests_own_reports_are_read(tmp_path, body, expected):
    (tmp_path / "test_it.py").write_text(f"import unittest\nclass T(unittest.TestCase):\n def test(self): {body}\n")
    for runner in (["pytest", "--color=yes", "--junitxml=junit.xml"], ["unittest"]):
        environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        done = subprocess.run([sys.executable, "-m", *runner], cwd=tmp_path, env=environment, capture_output=True)
        assert verdict(done.stdout + done.stderr) == expected
    assert verdict((tmp_path / "junit.xml").read_bytes()) == expected


def test_a_report_that_is_cut_short_is_empty_and_an_unknown_form_is_left_to_the_checker():
    assert verdict(b'<testsuite tests="2"><testcase name="a"/>') == verdict(b" \n") == "none"
    assert read_report(b"All is well") is read_report(b"<html></html>") is None


async def test_bad_evidence_does_not_finish_the_work_and_the_checker_gets_the_diff(planner, bob, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2020-01-01T00:00:00Z")
    folder = repository(tmp_path)
    monkeypatch.delenv("GIT_COMMITTER_DATE")
    git(folder, "checkout", "-b", "fix")
    for name in ("fail.jest.json", "none.mocha.xml", "pass.cargo.txt"):
        (folder / name).write_text(REPORTS[name])
    (folder / "empty.log").touch()
    offered = await planner.offer("Fix", evidence=["commit", "test_report"], checker=planner.name)
    async with bob.connect("coder") as coder:
        claim = await coder.claim(offered.id)
        await claim.add_evidence("test_report:fail.jest.json", folder=folder)
        for code, evidence in {
            "stale_evidence": "commit:HEAD",
            "failing_evidence": "test_report:fail.jest.json",
            "empty_evidence": "test_report:none.mocha.xml",
        }.items():
            with pytest.raises(Refused, match=rf"\[{code}]"):
                await claim.complete(evidence=[evidence], folder=folder)
        with pytest.raises(Refused, match=r"\[empty_evidence]"):
            await claim.add_evidence("log:empty.log", folder=folder)
        (folder / "src/app.py").write_text("fixed = True\n")
        git(folder, "commit", "-am", "Fix it")
        with pytest.raises(Refused, match=r"\[missing_evidence]"):
            await claim.complete(evidence=["commit:HEAD"], folder=folder)
        await claim.complete(evidence=["commit:HEAD", "test_report:pass.cargo.txt"], folder=folder)
    handoff = await planner.handoff(offered.id)
    assert handoff.branch == "fix" and [one.kind for one in handoff.proof] == ["log", "commit", "test_report"]
    diff = b"".join([piece async for piece in planner.read_attachment(handoff.result_attachments[-1])])
    assert b"+fixed = True" in diff and b"Second" not in diff
