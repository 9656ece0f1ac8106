"""The docs' examples run, their links lead somewhere, and what they list is what the code has."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from squadbus.cli.help import every_command
from squadbus.cli.main import squadbus
from squadbus.hub.folder import HubFolder
from squadbus.hub.run import processes
from tests.squad import SQUADBUS, Member

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/reference/sdk.md"])
def test_the_python_examples_run(own_squad, page):
    assert blocks(page, "python")
    for example in blocks(page, "python"):
        subprocess.run([sys.executable, "-c", example], env=own_squad.alice.env, check=True, timeout=120)


def test_the_command_line_tour_runs(tmp_path):
    (tour,) = blocks("docs/reference/cli.md", "bash")
    env = Member("alice", tmp_path / "alice").env
    env["PATH"] = f"{Path(SQUADBUS).parent}:{env['PATH']}"
    try:
        done = subprocess.run(["bash", "-e"], input=tour, env=env, cwd=tmp_path, capture_output=True, text=True)
    finally:
        processes.stop_all(HubFolder(tmp_path / "alice" / "hub"))
    assert done.returncode == 0, done.stderr
    assert "The build is red" in done.stdout and "Pinned the compiler" in done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_the_readme_lists_the_page(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / target if target else page).read_text(), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], target
    assert page == PAGES[0] or f"({page.relative_to(ROOT)})" in PAGES[0].read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_command_and_option_that_a_page_shows_exists(page):
    commands, unknown = dict(every_command(squadbus, "squadbus")), []
    for shown in re.findall(
        r"(?:^|`|\$ |\| )(squadbus [a-z][^`#|\n]*)",
        "".join(re.findall(r"```.*?```|`[^`]*`", page.read_text(), re.DOTALL)),
        re.MULTILINE,
    ):
        words = shown.partition(" -- ")[0].split()
        if path := next((path for n in (4, 3, 2) if (path := " ".join(words[:n])) in commands), None):
            options = {"--help", *(name for one in commands[path].params for name in (*one.opts, *one.secondary_opts))}
            unknown += [
                f"{path} {name}" for name in re.findall(r"(?<![\w'-])--[a-z-]+", " ".join(words)) if name not in options
            ]
        elif not (shown.endswith("\\n") or any(path.startswith(" ".join(words[:2])) for path in commands)):
            unknown.append(shown)
    assert unknown == []
