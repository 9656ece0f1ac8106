"""A local site with six forms, each awkward in its own way. It records every request that reaches it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

NAME_AND_EMAIL = """
<label>Full name * <input name=name required></label>
<label for=email>E-mail</label> <input id=email name=email type=email required>"""

PAGES = {
    # One page, with every ordinary kind of field. Ticking the box reveals one more.
    "/contact": f"""<h1>Contact us</h1><form method=post action=/submit/contact>{NAME_AND_EMAIL}
        <label>Topic <select name=topic required><option value="">Choose<option>Sales<option>Support</select></label>
        <fieldset><legend>Reply by</legend>
          <label><input type=radio name=by value=m required> Mail</label>
          <label><input type=radio name=by value=p> Phone</label></fieldset>
        <label><input type=checkbox name=customer onchange="extra.hidden = !this.checked"> Existing customer</label>
        <label id=extra hidden>Customer number <input name=number></label>
        <textarea name=message aria-label=Message></textarea><button>Send</button></form>""",
    # Three steps that really post, one with an upload. One reports when it is left, and the last button is mislabelled.
    "/job": f"""<h1>Apply: 1 of 3</h1><form method=post action=/job/details>{NAME_AND_EMAIL}
        <button>Next</button></form>""",
    "/job/2": """<h1>Apply: 2 of 3</h1><form method=post action=/job/documents enctype=multipart/form-data>
        <label>CV <input type=file name=cv required></label><button>Next</button></form>
        <script>onpagehide = () => navigator.sendBeacon("/submit/abandoned")</script>""",
    "/job/3": """<h1>Apply: 3 of 3</h1><form method=post action=/submit/job>
        <label>Earliest start <input type=date name=start required></label><button>Continue</button></form>""",
    # Submits by GET, and its own script does so as soon as the last field is filled.
    "/newsletter": f"""<h1>Newsletter</h1><form action=/submit/newsletter>{NAME_AND_EMAIL}
        <button>Subscribe</button></form><script>email.onchange = () => email.form.submit()</script>""",
    # Lives in an iframe, and has a label that only an adviser can match to its answer.
    "/event": "<h1>Register</h1><iframe src=/event/form width=600 height=400></iframe>",
    "/event/form": f"""<form method=post action=/submit/event>{NAME_AND_EMAIL}
        <label>Phone <input name=phone required></label><button>Register</button></form>""",
    # Asks something that the job cannot answer.
    "/grant": f"""<h1>Grant</h1><form method=post action=/submit/grant>{NAME_AND_EMAIL}
        <label>Tax identifier <input name=tax required></label><button>Apply</button></form>""",
    # Puts a CAPTCHA on its second step.
    "/survey": f"""<h1>Survey</h1><form method=post action=/survey/start>{NAME_AND_EMAIL}
        <button>Next</button></form>""",
    "/survey/2": """<h1>Survey</h1><form method=post action=/submit/survey>
        <div class=g-recaptcha>I am not a robot</div><button>Submit</button></form>""",
}
REDIRECTS = {"/job/details": (303, "/job/2"), "/job/documents": (303, "/job/3"), "/survey/start": (303, "/survey/2")}
HEAD = """<!doctype html><meta charset=utf-8><link rel=icon href=data:,>
<style>body { font: 16px sans-serif } label, button, textarea { display: block; margin: 8px 0 }
[hidden] { display: none }</style>"""


class Site(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pages = dict(PAGES)
        self.redirects = dict(REDIRECTS)
        self.requests: list[tuple[str, str, bytes]] = []
        self.on_request: Callable[[str], None] = lambda path: None

    @property
    def submissions(self) -> list[tuple[str, str, bytes]]:
        return [request for request in self.requests if request[1].startswith("/submit")]


class Handler(BaseHTTPRequestHandler):
    server: Site

    def do_GET(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path, body))
        path = urlsplit(self.path).path
        self.server.on_request(path)
        page = "<h1>Thank you</h1>" if path.startswith("/submit") else self.server.pages.get(path)
        status, location = self.server.redirects.get(path, (200 if page else 404, ""))
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Location", location)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write((HEAD + (page or "")).encode())

    do_POST = do_GET

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def serve() -> Iterator[Site]:
    with Site() as site:
        threading.Thread(target=site.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield site
        finally:
            site.shutdown()
