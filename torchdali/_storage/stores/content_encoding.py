"""Undoes the compression that a web server has put on a body, though it was asked not to."""

import os
from typing import IO

from torchdali._storage.compression import inflated
from torchdali._storage.remote import Refused

# No header tells the size, and counting up to the limit takes long. So a body that grows as only a
# bomb does gets just a part of the limit.
_MOST_GROWTH, _PARTS, _ANY_GROWTH_BYTES = 200, 8, 1 << 29


def decode(body: IO[bytes], encoding: str, target: IO[bytes], max_bytes: int) -> None:
    if encoding not in ("gzip", "x-gzip", "deflate"):
        raise Refused(f"the server sends it with the unsupported Content-Encoding {encoding!r}")
    plausible = max(_MOST_GROWTH * body.seek(0, os.SEEK_END), _ANY_GROWTH_BYTES)
    most, size = min(max_bytes, max(plausible, max_bytes // _PARTS)), 0
    # It is counted first, so that a bomb fills neither the memory nor the disk.
    body.seek(0)
    try:
        for part in inflated(body):
            if (size := size + len(part)) > most:
                raise Refused(
                    f"the server's {encoding} body holds more than the {most} bytes that "
                    "`max_sample_bytes` allows it"
                )
    except EOFError:
        raise OSError("the compressed body is cut off") from None
    body.seek(0)
    target.writelines(inflated(body))
