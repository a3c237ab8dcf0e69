# Written by tools/write_stubs.py.
from . import decoders as decoders
from . import experimental as experimental
from . import io as io
from . import random as random
from . import readers as readers

from torchdali._operators.colour.adjust import Brightness as _Brightness
Brightness = _Brightness

from torchdali._operators.colour.adjust import BrightnessContrast as _BrightnessContrast
BrightnessContrast = _BrightnessContrast

from torchdali._operators.tensor.cast import Cast as _Cast
Cast = _Cast

from torchdali._operators.sources.random import CoinFlip as _CoinFlip
CoinFlip = _CoinFlip

from torchdali._operators.colour.spaces import ColorSpaceConversion as _ColorSpaceConversion
ColorSpaceConversion = _ColorSpaceConversion

from torchdali._operators.colour.adjust import ColorTwist as _ColorTwist
ColorTwist = _ColorTwist

from torchdali._operators.colour.adjust import Contrast as _Contrast
Contrast = _Contrast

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

from torchdali._operators.colour.adjust import Hsv as _Hsv
Hsv = _Hsv

from torchdali._operators.colour.adjust import Hue as _Hue
Hue = _Hue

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

from torchdali._operators.tensor.per_frame import PerFrame as _PerFrame
PerFrame = _PerFrame

from torchdali._operators.image.resize import RandomResizedCrop as _RandomResizedCrop
RandomResizedCrop = _RandomResizedCrop

from torchdali._operators.image.resize import Resize as _Resize
Resize = _Resize

from torchdali._operators.image.resize import ResizeCropMirror as _ResizeCropMirror
ResizeCropMirror = _ResizeCropMirror

from torchdali._operators.colour.adjust import Saturation as _Saturation
Saturation = _Saturation

from torchdali._operators.sources.random import Uniform as _Uniform
Uniform = _Uniform
