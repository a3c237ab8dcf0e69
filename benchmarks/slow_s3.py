"""Serves a folder as an S3 bucket on this machine, with a delay and with failures.

It knows only HEAD and GET, and checks no signature. It prints its port when it is ready.
"""

import argparse
import contextlib
import http.server
import os
import random
import re
import time
from pathlib import Path
from typing import Any


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments: Any) -> None:
        pass

    def begin(self, status: int, length: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": str(length), **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self) -> None:
        time.sleep(options.delay)
        path = options.folder / self.path.partition("?")[0].rpartition("/")[2]
        if random.random() < options.failures:
            return self.begin(random.choice([500, 503]), 0, {})
        if not path.is_file():
            return self.begin(404, 0, {})
        with open(path, "rb") as file, contextlib.suppress(ConnectionError):
            status = os.fstat(file.fileno())
            start, end, headers = 0, status.st_size, {"ETag": f'"{status.st_mtime_ns:x}"'}
            if wanted := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"] or ""):
                start = int(wanted[1]) if wanted[1] else max(end - int(wanted[2]), 0)
                end = min(int(wanted[2]) + 1, end) if wanted[1] and wanted[2] else end
                headers["Content-Range"] = f"bytes {start}-{end - 1}/{status.st_size}"
            self.begin(206 if wanted else 200, end - start, headers)
            if self.command == "GET":
                self.connection.sendfile(file, start, end - start)

    do_HEAD = do_GET


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *arguments: Any) -> None:
        """A client may hang up at any time."""


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--delay", type=float, default=0.03, help="seconds for each request")
    parser.add_argument("--failures", type=float, default=0.01, help="the share of requests")
    options = parser.parse_args()
    with Server(("127.0.0.1", 0), Handler) as server:
        print(server.server_port, flush=True)
        server.serve_forever()
