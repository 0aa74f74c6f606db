#!/usr/bin/env python3
"""Time `lode pull` against curl, on one file from a hub on the loopback address.

`pull` also checks the file's SHA-256 and waits for the disk, so curl is timed both alone and with a
sync of its file. Prints the medians, and the peak memory of each. Needs GNU time.
"""

import argparse
import hashlib
import json
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def serve(source: Path) -> str:
    size = source.stat().st_size
    with source.open("rb") as file:
        lfs = {"oid": hashlib.file_digest(file, "sha256").hexdigest()}
    listing = [{"type": "file", "path": "m-Q4_0.gguf", "size": size, "lfs": lfs}]

    class Hub(BaseHTTPRequestHandler):
        def log_message(self, *_: object) -> None:
            pass

        def do_GET(self) -> None:
            if self.path.startswith("/api/"):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(
                    json.dumps(listing if "tree" in self.path else {"sha": "0"}).encode()
                )
                return
            first, last = map(int, re.findall(r"\d+", self.headers["Range"] or f"0-{size - 1}"))
            self.send_response(206 if self.headers["Range"] else 200)
            self.send_header("Content-Range", f"bytes {first}-{last}/{size}")
            self.send_header("Content-Length", str(last + 1 - first))
            self.end_headers()
            with source.open("rb") as file:
                self.connection.sendfile(file, first, last + 1 - first)

    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def measure(command: list[str], out: Path, url: str) -> tuple[float, int]:
    """Seconds, and the peak resident KiB."""
    out.mkdir()
    os.sync()
    environment = os.environ | {"HF_ENDPOINT": url, "XDG_DATA_HOME": str(out), "HF_TOKEN": ""}
    start = time.perf_counter()
    result = subprocess.run(
        ["time", "-f", "%M", *command], cwd=out, env=environment, capture_output=True, check=True
    )
    seconds = time.perf_counter() - start
    shutil.rmtree(out)
    return seconds, int(result.stderr.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lode", type=Path)
    parser.add_argument("--mib", type=int, default=2048, help="the file's size")
    parser.add_argument("--repeat", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "source"
        with source.open("wb") as file:
            file.writelines([os.urandom(1 << 20)] * args.mib)
        url = serve(source)
        commands = {
            "curl": ["curl", "-sSf", "-o", "file", url],
            "curl and sync": ["sh", "-c", f"curl -sSf -o file {url} && sync file"],
            "lode pull": [str(args.lode.resolve()), "pull", "owner/repo:Q4_0"],
        }
        runs = [
            {name: measure(words, Path(folder) / "out", url) for name, words in commands.items()}
            for _ in range(args.repeat)
        ]
    for name in commands:
        rates = [args.mib / run[name][0] for run in runs]
        memory = max(run[name][1] for run in runs) / 1024
        spread = f"{min(rates):.0f} to {max(rates):.0f}"
        print(f"{name:<14} {statistics.median(rates):5.0f} MiB/s ({spread}), {memory:.0f} MiB")


if __name__ == "__main__":
    main()
