# Written by tools/write_stubs.py.
from . import decoders as decoders
from . import experimental as experimental
from . import io as io
from . import random as random
from . import readers as readers

from torchdali._operators.tensor.cast import Cast as _Cast
Cast = _Cast

from torchdali._operators.sources.random import CoinFlip as _CoinFlip
CoinFlip = _CoinFlip

from torchdali._operators.image.crop import Crop as _Crop
Crop = _Crop

from torchdali._operators.image.normalize import CropMirrorNormalize as _CropMirrorNormalize
CropMirrorNormalize = _CropMirrorNormalize

from torchdali._operators.sources.external import ExternalSource as _ExternalSource
ExternalSource = _ExternalSource

from torchdali._operators.sources.files import File as _FileReader
FileReader = _FileReader

from torchdali._operators.image.flip import Flip as _Flip
Flip = _Flip

from torchdali._operators.tensor.properties import GetProperty as _GetProperty
GetProperty = _GetProperty

from torchdali._operators.image.decode import Image as _ImageDecoder
ImageDecoder = _ImageDecoder

from torchdali._operators.image.decode import ImageCrop as _ImageDecoderCrop
ImageDecoderCrop = _ImageDecoderCrop

from torchdali._operators.image.decode import ImageRandomCrop as _ImageDecoderRandomCrop
ImageDecoderRandomCrop = _ImageDecoderRandomCrop

from torchdali._operators.image.decode import ImageSlice as _ImageDecoderSlice
ImageDecoderSlice = _ImageDecoderSlice

from torchdali._operators.sources.random import Normal as _NormalDistribution
NormalDistribution = _NormalDistribution

from torchdali._operators.image.paste import Paste as _Paste
Paste = _Paste

from torchdali._operators.image.decode import PeekImageShape as _PeekImageShape
PeekImageShape = _PeekImageShape

from torchdali._operators.image.resize import RandomResizedCrop as _RandomResizedCrop
RandomResizedCrop = _RandomResizedCrop

from torchdali._operators.image.resize import Resize as _Resize
Resize = _Resize

from torchdali._operators.image.resize import ResizeCropMirror as _ResizeCropMirror
ResizeCropMirror = _ResizeCropMirror

from torchdali._operators.sources.random import Uniform as _Uniform
Uniform = _Uniform
