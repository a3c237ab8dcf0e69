# Written by tools/write_stubs.py.
from torchdali._ops.audio.decode.operator import Audio as _Audio
Audio = _Audio

from torchdali._ops.image.decode import Image as _Image
Image = _Image

from torchdali._ops.image.decode import ImageCrop as _ImageCrop
ImageCrop = _ImageCrop

from torchdali._ops.image.decode import ImageRandomCrop as _ImageRandomCrop
ImageRandomCrop = _ImageRandomCrop

from torchdali._ops.image.decode import ImageSlice as _ImageSlice
ImageSlice = _ImageSlice

from torchdali._data.npy.decode import Inflate as _Inflate
Inflate = _Inflate

from torchdali._data.npy.decode import Numpy as _Numpy
Numpy = _Numpy

from torchdali._ops.video.decode import VideoDecoder as _Video
Video = _Video
