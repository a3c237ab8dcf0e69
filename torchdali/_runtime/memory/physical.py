"""How much memory the machine has."""

import ctypes
import os
import sys


def physical_bytes() -> int:
    if sys.platform == "win32":
        # A MEMORYSTATUSEX begins with its own size, and the total is its second 8 bytes.
        status = (ctypes.c_uint64 * 8)(64)
        if not ctypes.windll.kernel32.GlobalMemoryStatusEx(status):
            raise ctypes.WinError()
        return status[1]
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
