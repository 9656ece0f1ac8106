"""Runs a hub's processes, restarts any that dies, and leaves none behind."""

import asyncio
import itertools
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from squadbus.base.daemons import start_notifier
from squadbus.base.errors import Refused
from squadbus.base.files import private_folder, write_private
from squadbus.base.programs import on_stop_signal, python_command, read_start, report_start
from squadbus.base.tasks import Background, wait_for
from squadbus.hub import SERVICES
from squadbus.hub.folder import HubFolder
from squadbus.hub.run import processes
from squadbus.hub.run.binaries import NATS, REDIS, find_or_fetch, forget_outdated_settings
from squadbus.hub.run.disk import make_room
from squadbus.hub.run.output import Log, WriteErrorWatch, lines_of
from squadbus.hub.run.server_config import nats_config, redis_config
from squadbus.hub.run.stored_sequences import mend_sequences
from squadbus.hub.setup.listen_address import hosts_of, is_free

_STOP_SECONDS = 10
_STEADY_SECONDS = 5
_FAILED_STARTS = 3
_LAST_OUTPUT_SECONDS = 0.2
_EXTERNAL_SECONDS = 60
_CERTIFICATE_SECONDS = 5
_CLOCK_SECONDS = 5


class Runner:
    def __init__(self, folder: HubFolder) -> None:
        self._folder = folder
        self._children: dict[str, asyncio.subprocess.Process] = {}
        self._serving = {name: asyncio.Event() for name in SERVICES}
        self._logs = {name: Log(folder.logs / f"{name}.log") for name in ("nats-server", "redis", *SERVICES)}
        self._listeners = Background()
        self._started = False

    async def run(self, ready: Callable[[], None]) -> None:
        """Runs until it is cancelled, or told to stop by a signal."""
        with processes.hub_lock(self._folder):
            await self._run(ready)

    async def _run(self, ready: Callable[[], None]) -> None:
        task = asyncio.current_task()
        assert task is not None
        on_stop_signal(lambda: task.cancelling() or task.cancel())
        try:
            async with asyncio.TaskGroup() as tasks:
                for name, command in self._prepare().items():
                    tasks.create_task(self._keep(name, command))
                tasks.create_task(self._announce(ready))
                tasks.create_task(self._record_when_the_clock_is_set())
                if self._folder.settings.tls_pin is not None and self._folder.settings.redis is None:
                    tasks.create_task(self._renew_certificate())
        except* Refused as refusals:
            raise refusals.exceptions[0] from None
        except* asyncio.CancelledError:
            pass
        finally:
            await self._stop_children()

    def _prepare(self) -> dict[str, list[str]]:
        folder, listen = self._folder, self._folder.settings.listen
        if folder.rotating.exists:
            raise Refused("start_failed", "A key rotation was cut short. `squadbus up` finishes it.")
        processes.stop_all(folder)
        make_room(folder)
        private_folder(folder.logs)
        services = {name: python_command("squadbus.hub.service", name, str(folder.path)) for name in SERVICES}
        if folder.settings.redis is not None:
            return services
        if not is_free(listen):
            raise Refused("port_taken", f"{listen} is in use, or is not this machine's. Choose another with --listen.")
        _raise_file_limit()
        try:
            _write_if_changed(folder.path / "nats.conf", nats_config(folder.accounts, listen, self._certificate()))
            _write_if_changed(folder.path / "redis.conf", redis_config())
        except OSError as error:
            raise Refused("start_failed", f"{folder.path} cannot be written to: {error.strerror}.") from None
        return {
            "nats-server": [str(find_or_fetch(NATS)), "-c", "nats.conf"],
            "redis": [str(find_or_fetch(REDIS)), "redis.conf"],
            **services,
        }

    def _certificate(self) -> tuple[str, str] | None:
        """The certificate's and key's files. The hub's own are made afresh, with the same key and so the same pin."""
        folder, settings = self._folder, self._folder.settings
        if settings.tls_pin is None or settings.tls_files is not None:
            return settings.tls_files
        folder.server_key("nats", settings.tls_generation).write(hosts_of(settings.address), folder.path)
        return "tls.crt", "tls.key"

    async def _renew_certificate(self) -> None:
        """nats-server reloads a new certificate without dropping anyone."""
        from squadbus.hub.setup.tls import is_due_for_renewal

        own = self._folder.settings.tls_files
        paths = [Path(name) for name in own] if own else [self._folder.path / "tls.crt"]
        loaded = None
        while True:
            with suppress(OSError, ValueError):  # a renewal is under way, or the server is restarting
                if not own and is_due_for_renewal(paths[0]):
                    self._certificate()
                current = [path.read_bytes() for path in paths]
                if loaded not in (None, current):
                    self._children["nats-server"].send_signal(signal.SIGHUP)
                loaded = current
            await asyncio.sleep(_CERTIFICATE_SECONDS)

    async def _announce(self, ready: Callable[[], None]) -> None:
        deadline = time.monotonic() + _EXTERNAL_SECONDS
        for name, serving in self._serving.items():
            while not await wait_for(serving, 1):
                if "ledger_damaged" in (line := self._logs[name].last_line):
                    raise Refused("ledger_damaged", line.partition("Not serving: ")[2].rpartition(" [")[0])
                if self._folder.settings.redis is not None and time.monotonic() > deadline:
                    raise Refused("start_failed", f"Are the hub's external servers running? {name} says: {line}")
        self._started = True
        with suppress(OSError):  # a full disk must not stop a start
            start_notifier(self._folder.path.parent)
        ready()

    async def _keep(self, name: str, command: list[str]) -> None:
        failures = 0
        while True:
            if name == "nats-server":  # if it has died, an older block may be why
                await asyncio.to_thread(mend_sequences, self._folder.path, newest_only=name not in self._children)
            started = time.monotonic()
            child = await self._start(name, command)
            while name in SERVICES and child.stdout is not None and await child.stdout.readline():
                self._serving[name].set()  # a service prints nothing but that it serves
            await child.wait()
            failures = failures + 1 if time.monotonic() - started < _STEADY_SECONDS else 0
            if failures >= _FAILED_STARTS and not self._started:
                await self._listeners.settle(_LAST_OUTPUT_SECONDS)
                log = self._logs[name]
                raise Refused("start_failed", f"{name} will not start: {log.last_line} ({log.path})")
            await asyncio.sleep(min(0.05 * failures, 2))

    async def _start(self, name: str, command: list[str]) -> asyncio.subprocess.Process:
        self._logs[name].write(f"--- {name} starts")
        is_service = name in SERVICES
        child = self._children[name] = await asyncio.create_subprocess_exec(
            *command,
            cwd=self._folder.path,
            # Redis 8 will not start under a locale that the machine lacks.
            env=os.environ | ({"SQUADBUS_RUNNER": "1"} if is_service else {"LC_ALL": "C"}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if is_service else subprocess.STDOUT,
            process_group=0,  # Ctrl-C is the runner's to handle
            umask=0o077,
        )
        self._listeners.start(self._listen(name, child))
        self._record()
        return child

    async def _listen(self, name: str, child: asyncio.subprocess.Process) -> None:
        with WriteErrorWatch(child, self._folder.path) as watch:
            async for line in lines_of(child.stderr or child.stdout):
                self._logs[name].write(line)
                if name == "nats-server":
                    watch.check(line)

    def _record(self) -> None:
        pids = {name: child.pid for name, child in self._children.items() if child.returncode is None}
        with suppress(OSError):  # a full disk must not stop a restart
            processes.record(self._folder, {processes.RUNNER: os.getpid(), **pids})

    async def _record_when_the_clock_is_set(self) -> None:
        """A large step, such as the first time sync after a boot, makes our start times look like an earlier boot's."""
        booted = psutil.boot_time()
        while True:
            await asyncio.sleep(_CLOCK_SECONDS)
            if booted != (booted := psutil.boot_time()):
                self._record()

    async def _stop_children(self) -> None:
        """The services go first, so that they can record how far the streams reach."""
        for are_services, end in itertools.product((True, False), (signal.SIGTERM, signal.SIGKILL)):
            group = (child for name, child in self._children.items() if (name in SERVICES) == are_services)
            running = [child for child in group if child.returncode is None]
            for child in running:
                with suppress(ProcessLookupError):
                    child.send_signal(end)
                    child.send_signal(signal.SIGCONT)
            if running:
                await asyncio.wait([asyncio.create_task(child.wait()) for child in running], timeout=_STOP_SECONDS)


def _write_if_changed(path: Path, text: str) -> None:
    """So that a hub starts on a disk with no room at all."""
    if not path.exists() or path.read_bytes() != text.encode():
        write_private(path, text.encode())


def _last_line(path: Path) -> str:
    return path.read_text(errors="replace").strip().rpartition("\n")[2] if path.exists() else ""


def _raise_file_limit() -> None:
    """Every agent is a connection, and the usual limit is 1,024 files or fewer."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))


def prepare_command(folder: HubFolder) -> list[str]:
    """What runs the hub in the background. Its servers are fetched now, while a person can see the download."""
    for server in (NATS, REDIS) if folder.settings.redis is None else ():
        find_or_fetch(server)
    return python_command("squadbus.hub.runner", str(folder.path))


def start_detached(folder: HubFolder) -> None:
    """Returns once the hub is serving."""
    command = prepare_command(folder)
    with (private_folder(folder.logs) / "runner.log").open("ab") as log:
        runner = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log, start_new_session=True, cwd="/"
        )
    assert runner.stdout is not None
    try:
        with runner.stdout:
            line = runner.stdout.readline()
        read_start(line, f"The hub did not start: {_last_line(folder.logs / 'runner.log')}")
    except BaseException:
        runner.terminate()
        runner.wait()
        raise
    threading.Thread(target=runner.wait, daemon=True).start()  # reaps it, if this process outlives it


def _main(path: str) -> None:
    forget_outdated_settings()
    try:
        asyncio.run(Runner(HubFolder(Path(path))).run(lambda: report_start("ready")))
    except Refused as refusal:
        with suppress(OSError):
            print(refusal, file=sys.stderr, flush=True)  # where a service manager shows it
        report_start(refusal)
        sys.exit(1)


if __name__ == "__main__":
    _main(sys.argv[1])
