# Written by tools/write_stubs.py.
from torchdali._operators.sources.files import Read as _Read
Read = _Read
