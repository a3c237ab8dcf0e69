"""Writes files that must never be seen half done."""

import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path


def replace_file(path: str | Path, contents: bytes) -> None:
    """Write it whole or not at all. Whoever could not read the old file cannot read the new one."""
    path = Path(os.path.realpath(path))
    draft = path.with_name(f".torchdali-{uuid.uuid4().hex}")
    mode = 0o600 if (existed := path.exists()) else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if existed:
                _copy_access(path, draft)
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _copy_access(old: Path, new: Path) -> None:
    status = old.stat()
    for owner, group in (-1, status.st_gid), (status.st_uid, -1):
        with suppress(OSError):  # Only root may give a file away, or to a group that it is not in.
            os.chown(new, owner, group)
    if new.stat().st_gid == status.st_gid:
        shutil.copystat(old, new)  # With any access control list.
    else:
        new.chmod(status.st_mode & 0o707)
