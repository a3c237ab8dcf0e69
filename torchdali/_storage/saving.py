"""Writes files that must never be seen half done."""

import os
import uuid
from pathlib import Path

from torchdali._storage.system.access import copy_access


def replace_file(path: str | Path, contents: bytes) -> None:
    """Write it whole or not at all. Whoever could not read the old file cannot read the new one."""
    path = Path(os.path.realpath(path))
    draft = path.with_name(f".torchdali-{uuid.uuid4().hex}")
    mode = 0o600 if (existed := path.exists()) else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if existed:
                copy_access(path, draft)
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
