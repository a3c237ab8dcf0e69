"""Gives a new file the permissions of an old one."""

import ctypes
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

_DACL_SECURITY_INFORMATION = 4

if sys.platform == "win32":

    def copy_access(old: Path, new: Path) -> None:
        security, size = ctypes.windll.advapi32, ctypes.c_uint32()
        wanted = str(old), _DACL_SECURITY_INFORMATION
        security.GetFileSecurityW(*wanted, None, 0, ctypes.byref(size))
        rights = ctypes.create_string_buffer(size.value)
        # Some file systems, such as FAT, keep no rights.
        if security.GetFileSecurityW(*wanted, rights, size, ctypes.byref(size)):
            security.SetFileSecurityW(str(new), _DACL_SECURITY_INFORMATION, rights)

else:

    def copy_access(old: Path, new: Path) -> None:
        status = old.stat()
        for owner, group in (-1, status.st_gid), (status.st_uid, -1):
            with suppress(OSError):  # Only root may give a file away, or to a foreign group.
                os.chown(new, owner, group)
        if new.stat().st_gid == status.st_gid:
            shutil.copystat(old, new)  # With any access control list.
        else:
            new.chmod(status.st_mode & 0o707)
