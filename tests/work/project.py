"""A person's checkout, and `squadbus work` run in it with stand-in agents."""

import json
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.squad import SQUADBUS, eventually, unique

STAND_IN = Path(__file__).with_name("stand_in.py")
WRITE_ITS_FILE = [["write", "{title}.txt", "done\n"], ["say", "Wrote it."]]
CHECK = "! grep -rs BROKEN --include=*.txt ."


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", *identity, *map(str, arguments)], cwd=folder, text=True).strip()


class Project:
    """With an `origin`, it is a clone of that, and shares that project's script."""

    def __init__(self, member, folder, origin=None):
        self.member, self.batch = member, origin.batch if origin else unique("shop")
        self.path, self.branch = folder / member.home.name / "checkout" / self.batch, f"squadbus/{self.batch}"
        self._script = origin._script if origin else folder / "script.json"
        if origin:
            git(folder, "clone", "-q", origin.remote, self.path)
            return
        self.path.mkdir(parents=True)
        (self.path / "shared.txt").write_text("start\n")
        git(self.path, "init", "-q", "-b", "main")
        git(self.path, "add", ".")
        git(self.path, "commit", "-qm", "Start")
        self.script({})

    def publish(self):
        self.remote = self._script.with_name("origin.git")
        git(self.path, "clone", "-q", "--bare", ".", self.remote)
        git(self.path, "remote", "add", "origin", self.remote)

    def script(self, turns):
        defaults = {"*": [WRITE_ITS_FILE], "review *": [[["say", "Good.\nVERDICT: approve"]]]}
        self._script.write_text(json.dumps(defaults | turns))

    def backlog(self, *tasks):
        path = self._script.with_name("TODO.md")
        path.write_text("".join(f"- [ ] {task}\n" for task in tasks))
        return path

    def agent(self, vendor="one", *traits):
        return f"{vendor}: " + shlex.join([sys.executable, "-IS", str(STAND_IN), str(self._script), vendor, *traits])

    def run(self, *arguments, **options):
        return self.member.run("work", *arguments, cwd=self.path, **options)

    def finish(self, *arguments, status=0, **options):
        """Runs until done, and returns the report, with its `events` and its tasks by title."""
        done = self.run(*arguments, "--until-done", "--json", **options)
        assert done.returncode == status, done.stdout + done.stderr
        return report_of(done.stdout)

    @contextmanager
    def running(self, *arguments):
        command = [SQUADBUS, "work", *map(str, arguments), "--json"]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, cwd=self.path, env=self.member.env, text=True, **streams) as runner:
            try:
                yield runner
            finally:
                runner.terminate()

    def journal(self, event="prompt", title=None):
        path = self._script.with_suffix(".journal")
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [one for one in map(json.loads, lines) if one["event"] == event and title in (None, one["title"])]

    async def prompted(self, title, times=1):
        return (await eventually(lambda: self.journal(title=title)[times - 1 :]))[0]

    def merged(self):
        """The titles of the commits on the batch's branch, oldest first."""
        return git(self.path, "log", "--reverse", "--format=%s", f"main..{self.branch}").splitlines()

    def show(self, name):
        return git(self.path, "show", f"{self.branch}:{name}")


def report_of(output):
    *events, report = map(json.loads, output.splitlines())
    return report | {"events": events, "tasks": {task["title"]: task for task in report.get("tasks", ())}}


async def ended(runner, status=0):
    await eventually(lambda: runner.poll() is not None)
    output = runner.stdout.read()
    assert runner.returncode == status, output
    return report_of(output)
