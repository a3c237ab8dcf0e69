# Written by tools/write_stubs.py.
from torchdali._data.fits.reader import Fits as _Fits
Fits = _Fits

from torchdali._data.video.reader import ExperimentalVideo as _Video
Video = _Video
