# Written by tools/write_stubs.py.
from torchdali._ops.image.decode import Image as _Image
Image = _Image

from torchdali._ops.image.decode import ImageCrop as _ImageCrop
ImageCrop = _ImageCrop

from torchdali._ops.image.decode import ImageRandomCrop as _ImageRandomCrop
ImageRandomCrop = _ImageRandomCrop

from torchdali._ops.image.decode import ImageSlice as _ImageSlice
ImageSlice = _ImageSlice

from torchdali._ops.video.decode import VideoDecoder as _Video
Video = _Video
