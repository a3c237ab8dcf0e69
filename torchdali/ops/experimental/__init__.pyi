# Written by tools/write_stubs.py.
from . import decoders as decoders
from . import inputs as inputs
from . import readers as readers

from torchdali._operators.audio.signals import AudioResample as _AudioResample
AudioResample = _AudioResample

from torchdali._operators.colour.debayer import Debayer as _Debayer
Debayer = _Debayer

from torchdali._operators.filters.ranks import Dilate as _Dilate
Dilate = _Dilate

from torchdali._operators.colour.levels import Equalize as _Equalize
Equalize = _Equalize

from torchdali._operators.filters.ranks import Erode as _Erode
Erode = _Erode

from torchdali._operators.filters.custom import Filter as _Filter
Filter = _Filter

from torchdali._operators.tensor.decode import Inflate as _Inflate
Inflate = _Inflate

from torchdali._operators.filters.ranks import MedianBlur as _MedianBlur
MedianBlur = _MedianBlur

from torchdali._operators.image.decode import PeekImageShape as _PeekImageShape
PeekImageShape = _PeekImageShape

from torchdali._operators.geometry.projective import Remap as _Remap
Remap = _Remap

from torchdali._operators.image.resize import Resize as _Resize
Resize = _Resize

from torchdali._operators.image.tensor_resize import TensorResize as _TensorResize
TensorResize = _TensorResize

from torchdali._operators.geometry.projective import WarpPerspective as _WarpPerspective
WarpPerspective = _WarpPerspective
