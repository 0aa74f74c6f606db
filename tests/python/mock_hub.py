"""A Hugging Face hub on the loopback address, with one repository."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

REPOSITORY = "owner/repo"
REVISION = "1f" * 20
PAGE = 2


def entry(path, contents):
    lfs = {"oid": hashlib.sha256(contents).hexdigest()}
    return {"type": "file", "path": path, "size": len(contents), "lfs": lfs}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body)

    def do_GET(self):
        hub = self.server
        url = urlsplit(self.path)
        hub.requests.append((self.path, self.headers))
        if hub.refusals:
            status, headers = hub.refusals.pop(0)
            self.send(status, **headers)
        elif url.path == f"/api/models/{REPOSITORY}/revision/main":
            self.send(200, json.dumps({"sha": REVISION}).encode())
        elif url.path == f"/api/models/{REPOSITORY}/tree/{REVISION}":
            self.send_page(int(parse_qs(url.query).get("cursor", [0])[0]))
        elif url.path.startswith(prefix := f"/{REPOSITORY}/resolve/{REVISION}/"):
            self.send_part(hub.files[unquote(url.path.removeprefix(prefix))])
        else:
            self.send(401)

    def send_page(self, first):
        entries = self.server.entries
        link = f'<{self.server.url}/elsewhere?recursive=true&cursor={first + PAGE}>; rel="next"'
        more = {"Link": link} if first + PAGE < len(entries) else {}
        self.send(200, json.dumps(entries[first : first + PAGE]).encode(), **more)

    def send_part(self, contents):
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        part = memoryview(contents)[first : last + 1]
        where = f"bytes {first}-{last}/{len(contents)}"
        stall = self.server.stall_after
        self.send(206, part[:stall], Content_Range=where, Content_Length=len(part))
        if stall is not None:
            self.rfile.read()  # until the client is gone


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.entries, self.requests = {}, [], []
        self.refusals = []  # the status and the headers of the next answers
        self.stall_after = None  # bytes of each range

    def publish(self, files):
        self.files = files
        self.entries = [entry(*item) for item in files.items()]

    @property
    def ranges(self):
        return [headers["Range"] for _, headers in self.requests if "Range" in headers]


@contextmanager
def running_hub():
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        yield hub
        hub.shutdown()
