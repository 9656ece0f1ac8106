"""The MCP server that a worker's agent starts. It only passes bytes to the runner, which serves the tools."""

import os
import socket
import sys
from threading import Thread


def main(path: str) -> None:
    runner = socket.socket(socket.AF_UNIX)
    runner.connect(path)

    def forward() -> None:
        while chunk := os.read(0, 1 << 16):
            runner.sendall(chunk)
        runner.shutdown(socket.SHUT_WR)

    Thread(target=forward, daemon=True).start()
    while chunk := runner.recv(1 << 16):
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(sys.argv[1])
