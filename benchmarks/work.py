"""How busy `squadbus work` keeps its agents: `python -m benchmarks.work [WORKERS [TASKS [SECONDS]]]`.

The agents are stand-ins that take SECONDS for a task, and the check is instant. They note when each turn begins and
ends, so all the rest counts against the runner: commit, check, merge, claim, worktree, and starting the next agent.
The targets are 90% busy, and a freed worker's next prompt within 1 s.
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
    report = project.finish(project.backlog(*(f"task-{n}" for n in range(tasks))), *options, timeout=None)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert len(project.merged()) == len(set(project.merged())) == tasks

    ends, turns = {entry["title"]: entry["at"] for entry in project.journal("end")}, defaultdict(list)
    for entry in project.journal("prompt"):
        turns[entry["worker"]].append((entry["at"], ends[entry["title"]]))
    every = [turn for own in turns.values() for turn in own]
    span = max(end for _, end in every) - min(start for start, _ in every)
    pairs = [pair for own in turns.values() for pair in itertools.pairwise(own)]
    titles = {task["id"]: title for title, task in report["tasks"].items()}
    done = {ends[titles[event["task"]]]: event["at"] for event in report["events"] if event["event"] == "merged"}
    gaps = [later[0] - earlier[1] for earlier, later in pairs]
    waits = [later[0] - done[earlier[1]] for earlier, later in pairs]
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"{workers} workers merged {tasks} tasks of {seconds} s in {span:.0f} s")
    print(f"Busy: {sum(end - start for start, end in every) / (workers * span):.1%}")
    for name, times in (("From a task's being done", waits), ("From the end of its last turn", gaps)):
        figures = f"median {statistics.median(times):.2f} s, p99 {percentile(times, 0.99):.2f} s"
        print(f"{name} to its worker's next prompt: {figures}, most {max(times):.2f} s")
    print(f"CPU for each task, in the runner, git and the stand-in: {cpu / tasks:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as path, Squad(Path(path)) as squad:
        measure(squad, Path(path, "files"), *map(int, sys.argv[1:]))
