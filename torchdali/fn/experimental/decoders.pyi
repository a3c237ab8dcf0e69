# Written by tools/write_stubs.py.
from torchdali.fn.decoders import image as _image
image = _image

from torchdali.fn.decoders import image_crop as _image_crop
image_crop = _image_crop

from torchdali.fn.decoders import image_random_crop as _image_random_crop
image_random_crop = _image_random_crop

from torchdali.fn.decoders import image_slice as _image_slice
image_slice = _image_slice

from torchdali.fn.decoders import video as _video
video = _video
