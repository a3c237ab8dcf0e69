# Written by tools/write_stubs.py.
from torchdali._operators.readers.fits import Fits as _Fits
Fits = _Fits

from torchdali._operators.readers.video import ExperimentalVideo as _Video
Video = _Video
