"""A command on a real pseudo-terminal."""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios
import time

_ESCAPE = re.compile(rb"\x1b\[[0-9;?<>$]*[A-Za-z]")


class Terminal:
    def __init__(self, command, env, size=(80, 24)):
        self._fd, far = pty.openpty()
        fcntl.ioctl(far, termios.TIOCSWINSZ, struct.pack("HHHH", size[1], size[0], 0, 0))
        env = {name: value for name, value in env.items() if name not in ("COLUMNS", "LINES")}
        env |= {"TERM": "xterm-256color"}
        self.process = subprocess.Popen(command, stdin=far, stdout=far, stderr=far, env=env, start_new_session=True)
        os.close(far)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._fd)

    def type(self, keys):
        os.write(self._fd, keys.encode())

    def expect(self, pattern, seconds=90):
        """Reads until what has been drawn since the call matches."""
        drawn, deadline = b"", time.monotonic() + seconds
        while not (found := re.search(pattern, _ESCAPE.sub(b"", drawn[-200_000:]).decode(errors="replace"))):
            assert time.monotonic() < deadline, f"{pattern} never came: {_ESCAPE.sub(b'', drawn)[-2000:]}"
            drawn += self._read(0.1)
        return found

    def idle(self, seconds):
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self._read(left)

    def wait(self, seconds=90):
        deadline = time.monotonic() + seconds
        while self.process.poll() is None:
            assert time.monotonic() < deadline, "it never ended"
            self._read(0.05)
        return self.process.returncode

    def _read(self, seconds):
        try:
            return os.read(self._fd, 1 << 16) if select.select([self._fd], [], [], seconds)[0] else b""
        except OSError:  # the command has closed its end
            time.sleep(0.01)
            return b""
