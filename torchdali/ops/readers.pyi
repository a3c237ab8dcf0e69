# Written by tools/write_stubs.py.
from torchdali._operators.sources.files import File as _File
File = _File
