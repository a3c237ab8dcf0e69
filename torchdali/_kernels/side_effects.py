"""Undoes what NVRTC changes in the user's process when it compiles."""

import ctypes
import signal
from collections.abc import Iterator
from contextlib import contextmanager

# On Linux, `struct sigaction` fits in this many words, and the first is the handler.
_Action = ctypes.c_size_t * 32


@contextmanager
def keeping_locale() -> Iterator[None]:
    """NVRTC 12.4 leaves its thread in the C locale, where `open` takes all text for ASCII."""
    uselocale = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(("uselocale", ctypes.CDLL(None)))
    before = uselocale(None)
    try:
        yield
    finally:
        uselocale(before)


@contextmanager
def keeping_signal_flags() -> Iterator[None]:
    """NVRTC puts handlers back with ``SA_RESTART``, so Ctrl-C would no longer interrupt a wait."""
    sigaction = ctypes.CDLL(None).sigaction
    saved = {number: _Action() for number in (signal.SIGINT, signal.SIGTERM, signal.SIGXFSZ)}
    for number, before in saved.items():
        sigaction(number, None, before)
    try:
        yield
    finally:
        for number, before in saved.items():
            sigaction(number, None, now := _Action())
            if now[0] == before[0]:  # Otherwise the program has set another one meanwhile.
                sigaction(number, before, None)
