# Written by tools/write_stubs.py.
from . import decoders as decoders
from . import inputs as inputs
from . import readers as readers

from torchdali._ops.audio.signals import AudioResample as _AudioResample
AudioResample = _AudioResample

from torchdali._ops.colour.debayer import Debayer as _Debayer
Debayer = _Debayer

from torchdali._ops.filters.ranks import Dilate as _Dilate
Dilate = _Dilate

from torchdali._ops.colour.levels import Equalize as _Equalize
Equalize = _Equalize

from torchdali._ops.filters.ranks import Erode as _Erode
Erode = _Erode

from torchdali._ops.filters.custom import Filter as _Filter
Filter = _Filter

from torchdali._data.npy.decode import Inflate as _Inflate
Inflate = _Inflate

from torchdali._ops.filters.ranks import MedianBlur as _MedianBlur
MedianBlur = _MedianBlur

from torchdali._ops.image.decode import PeekImageShape as _PeekImageShape
PeekImageShape = _PeekImageShape

from torchdali._ops.geometry.projective import Remap as _Remap
Remap = _Remap

from torchdali._ops.image.resize import Resize as _Resize
Resize = _Resize

from torchdali._ops.image.tensor_resize import TensorResize as _TensorResize
TensorResize = _TensorResize

from torchdali._ops.geometry.projective import WarpPerspective as _WarpPerspective
WarpPerspective = _WarpPerspective
