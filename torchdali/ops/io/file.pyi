# Written by tools/write_stubs.py.
from torchdali._data.files.reader import Read as _Read
Read = _Read
