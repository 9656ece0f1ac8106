"""A scripted model server on loopback that speaks the APIs of all four vendor CLIs."""

import json
import threading
import time
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.vendors.model_apis import SERVER, Call, Fail, Request, Say, Tool, api_for


class Model:
    """Answers each request with the next step of a script, and with "ok" once the script has run out.

    A step is `Say`, `Call`, `Shell`, `Tool` or `Fail`, or a function from the `Request` to one; it may block.
    """

    def __init__(self):
        self.requests: list[Request] = []
        self.usage = (100, 10)  # Input and output tokens reported for each reply.
        self._scripts = {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def script(self, *steps, when=""):
        """Append steps for conversations that contain the text `when`."""
        self._scripts.setdefault(when, deque()).extend(steps)

    def forget_script(self):
        self._scripts.clear()

    def saw(self, text, role=None):
        """Whether any request so far held this text, in any role or in the one given."""
        return any(role in (None, found) for request in self.requests for found in request.roles_of(text))

    def next_step(self, request):
        if not request.tools:  # Titles and other side requests use up no step.
            return Say("ok")
        self.requests.append(request)
        for marker, steps in list(self._scripts.items()):
            if steps and request.roles_of(marker):
                step = steps.popleft()
                step = step(request) if callable(step) else step
                # In a terminal, Claude Code does not wait for a slow MCP server. Keep the turn going until then.
                if isinstance(step, Call) and not any(SERVER in tool for tool in request.tools):
                    steps.appendleft(step)
                    time.sleep(0.5)
                    return Tool("no_such_tool")
                return step
        return Say("ok")

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        api = api_for(self.path)
        if api is None:
            return self.send_error(404)
        model = self.server.model
        request = api.read(json.loads(body))
        step = model.next_step(request)
        if isinstance(step, Fail):
            error = {"type": "error", "error": {"type": step.kind, "code": step.kind, "message": step.message}}
            return self._send(step.status, "application/json", json.dumps(error))
        if hasattr(api, "write_whole") and not request.body.get("stream"):
            return self._send(200, "application/json", json.dumps(api.write_whole(step, request)))
        return self._send(200, "text/event-stream", "".join(api.write(step, request, *model.usage)))

    def _send(self, status, content_type, text):
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
