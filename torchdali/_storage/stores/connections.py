"""HTTP requests on the calling thread. Unlike urllib3, this reads a reply without copying it."""

import ssl
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPResponse, HTTPSConnection

# Servers and routers drop a connection that has been idle for longer.
_IDLE_SECONDS = 4


class Connections:
    """To one host, for any number of threads.

    Args:
        tls: None for plain HTTP.
        timeouts: in seconds, to connect and to receive.
    """

    def __init__(
        self, host: str, tls: ssl.SSLContext | None, timeouts: tuple[float, float]
    ) -> None:
        self._host, self._tls, self._timeouts = host, tls, timeouts
        self._idle: deque[tuple[HTTPConnection, float]] = deque()

    def __del__(self) -> None:
        for connection, _ in self._idle:
            connection.close()

    def _take(self) -> HTTPConnection:
        with suppress(IndexError):
            while True:
                connection, last_used = self._idle.pop()
                if time.monotonic() < last_used + _IDLE_SECONDS:
                    return connection
                connection.close()
        if self._tls is None:
            return HTTPConnection(self._host, timeout=self._timeouts[0])
        return HTTPSConnection(self._host, timeout=self._timeouts[0], context=self._tls)

    @contextmanager
    def get(self, path: str, headers: Mapping[str, str]) -> Iterator[HTTPResponse]:
        """The connection is used again if the reply has been read to its end."""
        connection, is_reusable = self._take(), False
        try:
            connection.request("GET", path, headers=headers)
            connection.sock.settimeout(self._timeouts[1])
            with connection.getresponse() as reply:
                yield reply
                is_reusable = reply.isclosed()
        finally:
            if is_reusable:
                self._idle.append((connection, time.monotonic()))
            else:
                connection.close()
