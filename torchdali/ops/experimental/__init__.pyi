# Written by tools/write_stubs.py.
from . import decoders as decoders

from torchdali._operators.image.decode import PeekImageShape as _PeekImageShape
PeekImageShape = _PeekImageShape
