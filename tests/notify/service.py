"""A notification service on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Service(ThreadingHTTPServer):
    """Takes what Apprise's json:// posts."""

    def __init__(self):
        self.received, self.refused, self.is_down = [], 0, False
        service = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if is_down := service.is_down:
                    service.refused += 1
                else:
                    service.received.append(f"{body['title']}\n{body['message']}")
                self.send_response(503 if is_down else 200)
                self.end_headers()

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"json://user:s3cret@127.0.0.1:{self.server_port}/hook"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def mentions(self, text):
        return [notification for notification in self.received if text in notification]
