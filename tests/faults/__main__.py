"""`python -m tests.faults --seed 1 --faults 500`"""

import asyncio
import os
import shutil
import sys
import tempfile
from pathlib import Path

import click

from tests.faults.harness import run
from tests.faults.machine import NAMESPACES, FailingMachine
from tests.faults.plants import PLANTS
from tests.faults.stages import STAGES


@click.command()
@click.option("--seed", default=1, show_default=True, help="Decides the faults, their order and their lengths.")
@click.option("--faults", "count", type=click.IntRange(0), default=50, show_default=True)
@click.option("--on", "stage", type=click.Choice([*STAGES, "machine"]), default="hub", show_default=True)
@click.option("--plant", type=click.Choice(list(PLANTS)), help="Put this bug into the product, to test the checker.")
def main(seed, count, stage, plant):
    """Injects faults into a squad under load, and checks what its clients saw. Exits with 1 on any violation."""
    if stage == "machine" and os.getpid() != 1:  # it mounts a small disk, and nothing may outlive it
        os.execvp(NAMESPACES[0], [*NAMESPACES, sys.executable, "-m", "tests.faults", *sys.argv[1:]])
    path = Path(tempfile.mkdtemp(prefix="faults-"))
    click.echo(f"Journals and logs are in {path}, and are kept if the run fails.", err=True)
    with click.progressbar(length=count, label="Faults", file=sys.stderr) as bar:
        report = asyncio.run(
            run(STAGES.get(stage, FailingMachine)(path, seed), count, plant, lambda done: bar.update(done - bar.pos))
        )
    for heading, counts in (("Faults", report.faults), ("Facts", report.facts)):
        click.echo("\n".join([f"{heading}:", *(f"{n:>9,}  {name}" for name, n in sorted(counts.items()))]))
    for violation in report.violations[:50]:
        click.echo(f"{violation.kind}: {violation.text}")
    click.echo(
        f"Seed {seed}: {report.faults.total()} faults in {report.seconds:.0f} s, {len(report.violations)} violations"
    )
    if report.violations:
        sys.exit(1)
    shutil.rmtree(path)


main()
