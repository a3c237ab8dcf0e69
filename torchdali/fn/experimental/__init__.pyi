# Written by tools/write_stubs.py.
from . import decoders as decoders
from . import inputs as inputs
from . import readers as readers

from torchdali.fn import audio_resample as _audio_resample
audio_resample = _audio_resample

from torchdali.fn import debayer as _debayer
debayer = _debayer

from torchdali.fn import dilate as _dilate
dilate = _dilate

from torchdali.fn import equalize as _equalize
equalize = _equalize

from torchdali.fn import erode as _erode
erode = _erode

from torchdali.fn import filter as _filter
filter = _filter

from torchdali.fn.decoders import inflate as _inflate
inflate = _inflate

from torchdali.fn import median_blur as _median_blur
median_blur = _median_blur

from torchdali.fn import peek_image_shape as _peek_image_shape
peek_image_shape = _peek_image_shape

from torchdali.fn import remap as _remap
remap = _remap

from torchdali.fn import resize as _resize
resize = _resize

from torchdali.fn import tensor_resize as _tensor_resize
tensor_resize = _tensor_resize

from torchdali.fn import warp_perspective as _warp_perspective
warp_perspective = _warp_perspective
