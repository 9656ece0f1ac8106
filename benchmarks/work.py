"""How busy `squadbus work` keeps its agents: `python -m benchmarks.work [WORKERS [TASKS [SECONDS]]]`.

The agents are stand-ins that take SECONDS for a task, and the check is instant. They note when each turn begins and
ends, so all the rest counts against the runner: commit, check, merge, claim, worktree, and starting the next agent.
"""

import itertools
import resource
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.measure import percentile
from tests.squad import Squad
from tests.work.project import WRITE_ITS_FILE, Project


def measure(squad, folder, workers=8, tasks=200, seconds=5):
    project = Project(squad.alice, folder)
    project.script({"*": [[["think", seconds], *WRITE_ITS_FILE]]})
    options = [*["--acp", project.agent()] * workers, "--check", "true", "--budget", 1000]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    project.finish(project.backlog(*(f"task-{n}" for n in range(tasks))), *options, timeout=None)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert len(project.merged()) == len(set(project.merged())) == tasks

    ends, turns = {entry["title"]: entry["at"] for entry in project.journal("end")}, defaultdict(list)
    for entry in project.journal("prompt"):
        turns[entry["worker"]].append((entry["at"], ends[entry["title"]]))
    every = [turn for own in turns.values() for turn in own]
    span = max(end for _, end in every) - min(start for start, _ in every)
    gaps = sorted(later[0] - earlier[1] for own in turns.values() for earlier, later in itertools.pairwise(own))
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"{workers} workers merged {tasks} tasks of {seconds} s in {span:.0f} s")
    print(f"Busy: {sum(end - start for start, end in every) / (workers * span):.1%} (target: 90%)")
    print(
        f"From the end of a turn to the next task's prompt: median {statistics.median(gaps):.2f} s, "
        f"p99 {percentile(gaps, 0.99):.2f} s, most {gaps[-1]:.2f} s (target: 1 s)"
    )
    print(f"CPU for each task, in the runner, git and the stand-in: {cpu / tasks:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as path, Squad(Path(path)) as squad:
        measure(squad, Path(path, "files"), *map(int, sys.argv[1:]))
