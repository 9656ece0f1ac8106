"""Reads how many tests a report says passed and failed, in the forms that common test runners write."""

import json
import re
from collections import Counter
from typing import Any, NamedTuple
from xml.etree import ElementTree

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# pytest, Jest, Vitest, Mocha, Playwright and cargo: "2 failed, 3 passed", "5 passing", "1 error in 0.2s"
_SUMMARY = re.compile(
    r"^[=\s]*(?:Tests:?|Test Suites:|Test Files|test result: \w+\.)?\s*"
    r"(\d+ (?:passed|passing|failed|failing|errors?|skipped|pending"
    r"|deselected|xfailed|xpassed|warnings?|todo|total)\b.*)$",
    re.MULTILINE,
)
_FAILED = re.compile(
    r"^FAILED \((?:failures|errors|unexpected)"  # unittest
    r"|^(?:FAIL\b|--- FAIL:)"  # Go
    r"|^not ok\b(?!.*# (?:TODO|SKIP))|^Bail out!|^[#\u2139] fail [1-9]"  # TAP and Node.js
    r"|\b(?:Failures|Errors|Failed): +[1-9]|^\d+ (?:examples?|runs?|tests?),.* [1-9]\d* (?:failures?|errors?)"  # others
    r"|^error: could not compile",
    re.MULTILINE,
)
_PASSED = re.compile(
    r"^ok\b(?!.*(?:\[no tests to run]|# SKIP))|^Ran [1-9]\d* tests?|^--- PASS|Tests run: [1-9]|^\u2139 pass [1-9]",
    re.MULTILINE,
)
_UNITTEST_SKIPS = re.compile(r"^Ran (\d+) tests? .*\s+OK \(skipped=(\d+)\)", re.MULTILINE)
_NONE_RAN = re.compile(
    r"\bno tests (?:ran|found|to run|were found)|no test files"
    r"|^Ran 0 tests|^1\.\.0\b|^[#\u2139] tests 0|^0 (?:examples|runs)|Tests run: 0",
    re.MULTILINE | re.IGNORECASE,
)


class Tally(NamedTuple):
    """Only zero or not is exact: a runner's text may count one test on several lines."""

    passed: int
    failed: int


def read_report(content: bytes) -> Tally | None:
    """None for a form that is not known here, which is left to the checker."""
    text = _COLOUR.sub("", content.decode("utf-8-sig", errors="replace")).replace("\r\n", "\n").strip()
    if not text:
        return Tally(0, 0)
    try:
        if content.lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n").startswith(b"<"):
            return _from_xml(ElementTree.fromstring(content.lstrip()))
        if text[0] in "{[":
            return _from_json(text)
    except ElementTree.ParseError:
        if "<testsuite" in text:
            return Tally(0, 0)  # cut short: the run never ended
    except (ValueError, TypeError, RecursionError):
        pass
    return _from_text(text)


def _from_xml(root: ElementTree.Element) -> Tally | None:
    """JUnit's form, which nearly every runner can write."""
    if root.tag not in ("testsuite", "testsuites"):
        return None
    cases = [{child.tag for child in case} for case in root.iter("testcase")]
    suites = [suite for suite in root.iter() if suite.tag.startswith("testsuite")]

    def stated(*names: str) -> int:
        return max(sum(int(suite.get(name) or 0) for name in names) for suite in suites)

    failed = max(sum(bool(tags & {"failure", "error"}) for tags in cases), stated("failures", "errors"))
    passed = sum(not tags & {"failure", "error", "skipped"} for tags in cases)
    return Tally(passed if cases else max(0, stated("tests") - stated("skipped") - failed), failed)


def _from_json(text: str) -> Tally | None:
    try:
        report = json.loads(text)
    except ValueError:  # `go test -json` writes one event on each line
        events = [json.loads(line) for line in text.splitlines() if line.startswith("{")]
        if not any("Action" in event for event in events):
            return _from_text(text)
        actions = Counter((event.get("Action"), "Test" in event) for event in events)
        return Tally(actions["pass", True], actions["fail", True] or actions["fail", False])
    return _from_totals(report) if report else Tally(0, 0)


def _from_totals(report: Any) -> Tally | None:
    """Jest, Vitest, Mocha, Playwright, pytest-json-report and CTRF each name their totals differently."""
    if not isinstance(report, dict):
        return None
    totals = {name: value for name, value in report.items() if isinstance(value, int)}
    passed = [totals[name] for name in ("numPassedTests", "passed", "passes", "expected") if name in totals]
    names = "numFailedTests", "numFailedTestSuites", "failed", "failures", "unexpected", "error", "errors"
    failed = [totals[name] for name in names if name in totals]
    if passed or failed or totals.get("total") == 0:
        failures = max(failed, default=0)
        return Tally(max(passed or [totals.get("tests", totals.get("total", 0)) - failures]), failures)
    return next(filter(None, (_from_totals(report.get(name)) for name in ("summary", "stats", "results"))), None)


def _from_text(text: str) -> Tally | None:
    if (ran := _UNITTEST_SKIPS.search(text)) and ran[1] == ran[2]:
        return Tally(0, 0)
    summaries = " ".join(_SUMMARY.findall(text))
    passed = sum(map(int, re.findall(r"(\d+) (?:passed|passing)", summaries))) or len(_PASSED.findall(text))
    failed = sum(map(int, re.findall(r"(\d+) (?:failed|failing|errors?)\b", summaries))) or len(_FAILED.findall(text))
    return Tally(passed, failed) if passed or failed or summaries or _NONE_RAN.search(text) else None
