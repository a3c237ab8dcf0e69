"""A web server on this machine, with the habits of real ones."""

import contextlib
import gzip
import hashlib
import html
import http.server
import re
import threading
from urllib.parse import quote, unquote


class _Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        length = {"Content-Length": len(body)} if self.server.gives_lengths else {}
        for name, value in (length | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.server.sent += len(body)
            self.wfile.write(body)

    def do_GET(self):
        self.server.requests.append((self.command, self.path))
        with contextlib.suppress(ConnectionError):
            if not self.server.intercept(self):
                self.serve(unquote(self.path.partition("?")[0])[1:])

    do_HEAD = do_GET

    def serve(self, path):
        web = self.server
        if path not in web.files:
            return self.serve_folder(path)
        data, status = web.files[path], 200
        headers = {"ETag": f'"{hashlib.md5(data).hexdigest()}"'} if web.gives_tags else {}
        if web.compresses:
            data, headers["Content-Encoding"] = gzip.compress(data, mtime=0), "gzip"
        if web.gives_ranges and (wanted := self.headers["Range"]):
            first, last = re.fullmatch(r"bytes=(\d*)-(\d*)", wanted).groups()
            size = len(data)
            start, last = (int(first), last) if first else (max(size - int(last), 0), "")
            if start >= size:
                return self.answer(416, headers=headers | {"Content-Range": f"bytes */{size}"})
            data, status = data[start : int(last or size) + 1][: web.longest_range], 206
            headers["Content-Range"] = f"bytes {start}-{start + len(data) - 1}/{size}"
        self.answer(status, data, headers)

    def serve_folder(self, path):
        inside = [name.removeprefix(path) for name in self.server.files if name.startswith(path)]
        if not (inside and path.endswith("/")):
            return self.answer(404)
        names = {"".join(name.partition("/")[:2]) for name in inside}
        links = ["../", "/", "?C=N;O=D", "https://example.org/x.jpg", *map(quote, names)]
        page = "".join(f'<a href="{html.escape(link)}">link</a>' for link in links)
        self.answer(200, page.encode(), {"Content-Type": "text/html"})


class Web(http.server.ThreadingHTTPServer):
    """Serves ``files``. ``intercept(handler)`` may answer a request itself, and then says so."""

    request_queue_size = 128
    gives_ranges = gives_lengths = gives_tags = True
    compresses, longest_range = False, None

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.requests, self.sent = {}, [], 0
        self.intercept = lambda handler: False
        self.is_closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def __exit__(self, *details):
        self.is_closing.set()
        self.shutdown()
        self.server_close()

    def refuse(self, status, times=10**9, headers=None):
        last = len(self.requests) + times

        def intercept(handler):
            if refuses := len(self.requests) <= last:
                handler.answer(status, headers=headers)
            return refuses

        self.intercept = intercept

    def fall_silent(self):
        self.intercept = lambda handler: self.is_closing.wait()

    def downloads(self):
        return sum(method == "GET" for method, _ in self.requests)
