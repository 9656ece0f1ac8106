"""Forms made of real libraries, bundled once into the cache folder, and a site with the services that they call."""

import hashlib
import json
import os
import shutil
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from tests.vendors import install

SOURCES = Path(__file__).with_name("forms")
CITIES = ["Lagos, Nigeria", "Lagos, Portugal", "Oslo, Norway"]
SCHOOLS = ["University of Ibadan", "University of Oslo"]
TYPES = {".js": "text/javascript", ".css": "text/css"}


def bundles():
    environment = os.environ | {"PATH": f"{install.node()}{os.pathsep}{os.environ['PATH']}"}

    def digest(paths):
        return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()[:12]

    def from_npm(prefix):
        shutil.copy(SOURCES / "package.json", prefix)
        flags = ["--legacy-peer-deps", "--no-audit", "--no-fund", "--no-package-lock", "--loglevel=error"]
        subprocess.run(["npm", "install", *flags], cwd=prefix, env=environment, check=True)

    def bundle(prefix):
        modules = install._once(f"form-libraries-{digest([SOURCES / 'package.json'])}", from_npm) / "node_modules"
        flags = ["--bundle", "--minify", "--jsx=automatic", "--define:global=window", "--log-level=error"]
        flags += [f"--loader:.{kind}=dataurl" for kind in ("png", "svg", "gif", "woff", "woff2", "ttf", "eot")]
        command = [modules / ".bin/esbuild", *SOURCES.glob("*.jsx"), *flags, f"--outdir={prefix}"]
        subprocess.run(command, env=environment | {"NODE_PATH": str(modules)}, check=True)

    return install._once(f"forms-{digest(SOURCES.iterdir())}", bundle)


class Site(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}"
        self.storage = self
        self.stored, self.submissions, self.drafts = [], [], []
        self.upload_status = 200


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site, url = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        name = url.path[1:]
        if name.startswith("submit/") or b"mutation" in body:
            site.submissions.append(json.loads(body))
        elif name == "api/draft":
            site.drafts.append(json.loads(body))
        elif name == "api/cities":
            typed = parse_qs(url.query)["q"][0].lower()
            return self.reply([city for city in CITIES if city.split(",")[0].lower().startswith(typed)])
        elif name == "api/schools":
            return self.reply([school for school in SCHOOLS if school.startswith(json.loads(body)["prefix"])])
        elif name == "api/upload-url":
            return self.reply({"url": f"{site.storage.url}/o/7f3a9c?X-Signature={hashlib.sha256(body).hexdigest()}"})
        elif self.command == "PUT":
            site.stored.append(body)
            return self.reply({}, status=site.upload_status)
        elif (site.folder / f"{name}.js").is_file():
            head = f"<!doctype html><meta charset=utf-8><link rel=stylesheet href=/{name}.css>"
            return self.reply(f"{head}<div id=root></div><script src=/{name}.js></script>".encode(), "text/html")
        elif (site.folder / name).is_file():
            return self.reply((site.folder / name).read_bytes(), TYPES[Path(name).suffix])
        return self.reply({})

    do_POST = do_PUT = do_OPTIONS = do_GET

    def reply(self, content, kind="application/json", status=200):
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Access-Control-Allow-Origin", "*")
            self.send_header("Access-Control-Allow-Methods", "*")
            self.send_header("Access-Control-Allow-Headers", "*")
            self.end_headers()
            self.wfile.write(content if isinstance(content, bytes) else json.dumps(content).encode())

    def log_message(self, *_):
        pass


@contextmanager
def serve_real_forms():
    """The site's files go to `site.storage`, which has another origin."""
    with Site(folder := bundles()) as site, Site(folder) as site.storage:
        for server in (site, site.storage):
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield site
        finally:
            site.shutdown()
            site.storage.shutdown()
