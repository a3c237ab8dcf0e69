# Written by tools/write_stubs.py.
from . import decoders as decoders
from . import experimental as experimental
from . import io as io
from . import noise as noise
from . import random as random
from . import readers as readers
from . import reductions as reductions
from . import segmentation as segmentation
from . import transforms as transforms

from torchdali._operators.audio.decode import Audio as _AudioDecoder
AudioDecoder = _AudioDecoder

from torchdali._operators.audio.signals import AudioResample as _AudioResample
AudioResample = _AudioResample

from torchdali._operators.detection.moves import BBoxPaste as _BBoxPaste
BBoxPaste = _BBoxPaste

from torchdali._operators.detection.moves import BBoxRotate as _BBoxRotate
BBoxRotate = _BBoxRotate

from torchdali._operators.sources.choices import BatchPermutation as _BatchPermutation
BatchPermutation = _BatchPermutation

from torchdali._operators.detection.moves import BbFlip as _BbFlip
BbFlip = _BbFlip

from torchdali._operators.detection.encoder import BoxEncoder as _BoxEncoder
BoxEncoder = _BoxEncoder

from torchdali._operators.colour.adjust import Brightness as _Brightness
Brightness = _Brightness

from torchdali._operators.colour.adjust import BrightnessContrast as _BrightnessContrast
BrightnessContrast = _BrightnessContrast

from torchdali._operators.readers.coco import COCO as _COCOReader
COCOReader = _COCOReader

from torchdali._operators.readers.caffe import Caffe2 as _Caffe2Reader
Caffe2Reader = _Caffe2Reader

from torchdali._operators.readers.caffe import Caffe as _CaffeReader
CaffeReader = _CaffeReader

from torchdali._operators.tensor.cast import Cast as _Cast
Cast = _Cast

from torchdali._operators.tensor.cast import CastLike as _CastLike
CastLike = _CastLike

from torchdali._operators.structure.join import Cat as _Cat
Cat = _Cat

from torchdali._operators.colour.clahe import Clahe as _Clahe
Clahe = _Clahe

from torchdali._operators.sources.random import CoinFlip as _CoinFlip
CoinFlip = _CoinFlip

from torchdali._operators.colour.spaces import ColorSpaceConversion as _ColorSpaceConversion
ColorSpaceConversion = _ColorSpaceConversion

from torchdali._operators.colour.adjust import ColorTwist as _ColorTwist
ColorTwist = _ColorTwist

from torchdali._operators.sources.constant import ListedConstant as _Constant
Constant = _Constant

from torchdali._operators.colour.adjust import Contrast as _Contrast
Contrast = _Contrast

from torchdali._operators.geometry.coordinates import CoordFlip as _CoordFlip
CoordFlip = _CoordFlip

from torchdali._operators.geometry.coordinates import CoordTransform as _CoordTransform
CoordTransform = _CoordTransform

from torchdali._operators.structure.reorder import Copy as _Copy
Copy = _Copy

from torchdali._operators.image.crop import Crop as _Crop
Crop = _Crop

from torchdali._operators.image.normalize import CropCastPermute as _CropCastPermute
CropCastPermute = _CropCastPermute

from torchdali._operators.image.normalize import CropMirrorNormalize as _CropMirrorNormalize
CropMirrorNormalize = _CropMirrorNormalize

from torchdali._operators.control.functions import DLTensorPythonFunction as _DLTensorPythonFunction
DLTensorPythonFunction = _DLTensorPythonFunction

from torchdali._operators.colour.debayer import Debayer as _Debayer
Debayer = _Debayer

from torchdali._operators.filters.ranks import Dilate as _Dilate
Dilate = _Dilate

from torchdali._operators.image.dump import DumpImage as _DumpImage
DumpImage = _DumpImage

from torchdali._operators.structure.reorder import ElementExtract as _ElementExtract
ElementExtract = _ElementExtract

from torchdali._operators.colour.levels import Equalize as _Equalize
Equalize = _Equalize

from torchdali._operators.structure.erase import Erase as _Erase
Erase = _Erase

from torchdali._operators.filters.ranks import Erode as _Erode
Erode = _Erode

from torchdali._operators.structure.reshape import ExpandDims as _ExpandDims
ExpandDims = _ExpandDims

from torchdali._operators.sources.external import ExternalSource as _ExternalSource
ExternalSource = _ExternalSource

from torchdali._operators.image.resize import FastResizeCropMirror as _FastResizeCropMirror
FastResizeCropMirror = _FastResizeCropMirror

from torchdali._operators.sources.files import File as _FileReader
FileReader = _FileReader

from torchdali._operators.filters.custom import Filter as _Filter
Filter = _Filter

from torchdali._operators.image.flip import Flip as _Flip
Flip = _Flip

from torchdali._operators.sources.filled import Full as _Full
Full = _Full

from torchdali._operators.sources.filled import FullLike as _FullLike
FullLike = _FullLike

from torchdali._operators.filters.gaussian import GaussianBlur as _GaussianBlur
GaussianBlur = _GaussianBlur

from torchdali._operators.tensor.properties import GetProperty as _GetProperty
GetProperty = _GetProperty

from torchdali._operators.image.grid_mask import GridMask as _GridMask
GridMask = _GridMask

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

from torchdali._operators.geometry.distortions import Jitter as _Jitter
Jitter = _Jitter

from torchdali._operators.image.jpeg_distortion import JpegCompressionDistortion as _JpegCompressionDistortion
JpegCompressionDistortion = _JpegCompressionDistortion

from torchdali._operators.filters.laplacian import Laplacian as _Laplacian
Laplacian = _Laplacian

from torchdali._operators.colour.levels import LookupTable as _LookupTable
LookupTable = _LookupTable

from torchdali._operators.audio.features import MFCC as _MFCC
MFCC = _MFCC

from torchdali._operators.readers.mxnet import MXNet as _MXNetReader
MXNetReader = _MXNetReader

from torchdali._operators.filters.ranks import MedianBlur as _MedianBlur
MedianBlur = _MedianBlur

from torchdali._operators.audio.features import MelFilterBank as _MelFilterBank
MelFilterBank = _MelFilterBank

from torchdali._operators.image.multi_paste import MultiPaste as _MultiPaste
MultiPaste = _MultiPaste

from torchdali._operators.readers.nemo import NemoAsr as _NemoAsrReader
NemoAsrReader = _NemoAsrReader

from torchdali._operators.audio.signals import NonsilentRegion as _NonsilentRegion
NonsilentRegion = _NonsilentRegion

from torchdali._operators.sources.random import Normal as _NormalDistribution
NormalDistribution = _NormalDistribution

from torchdali._operators.tensor.standardise import Normalize as _Normalize
Normalize = _Normalize

from torchdali._operators.image.normalize import NormalizePermute as _NormalizePermute
NormalizePermute = _NormalizePermute

from torchdali._operators.readers.numpy import Numpy as _NumpyReader
NumpyReader = _NumpyReader

from torchdali._operators.structure.one_hot import OneHot as _OneHot
OneHot = _OneHot

from torchdali._operators.sources.filled import Ones as _Ones
Ones = _Ones

from torchdali._operators.sources.filled import OnesLike as _OnesLike
OnesLike = _OnesLike

from torchdali._operators.structure.slice import Pad as _Pad
Pad = _Pad

from torchdali._operators.image.paste import Paste as _Paste
Paste = _Paste

from torchdali._operators.image.decode import PeekImageShape as _PeekImageShape
PeekImageShape = _PeekImageShape

from torchdali._operators.tensor.per_frame import PerFrame as _PerFrame
PerFrame = _PerFrame

from torchdali._operators.structure.reorder import PermuteBatch as _PermuteBatch
PermuteBatch = _PermuteBatch

from torchdali._operators.audio.spectra import PowerSpectrum as _PowerSpectrum
PowerSpectrum = _PowerSpectrum

from torchdali._operators.audio.signals import PreemphasisFilter as _PreemphasisFilter
PreemphasisFilter = _PreemphasisFilter

from torchdali._operators.control.functions import PythonFunction as _PythonFunction
PythonFunction = _PythonFunction

from torchdali._operators.sources.crop_windows import ROIRandomCrop as _ROIRandomCrop
ROIRandomCrop = _ROIRandomCrop

from torchdali._operators.detection.crops import RandomBBoxCrop as _RandomBBoxCrop
RandomBBoxCrop = _RandomBBoxCrop

from torchdali._operators.sources.crop_windows import RandomCropGenerator as _RandomCropGenerator
RandomCropGenerator = _RandomCropGenerator

from torchdali._operators.image.resize import RandomResizedCrop as _RandomResizedCrop
RandomResizedCrop = _RandomResizedCrop

from torchdali._operators.structure.reshape import Reinterpret as _Reinterpret
Reinterpret = _Reinterpret

from torchdali._operators.geometry.projective import Remap as _Remap
Remap = _Remap

from torchdali._operators.structure.reshape import Reshape as _Reshape
Reshape = _Reshape

from torchdali._operators.image.resize import Resize as _Resize
Resize = _Resize

from torchdali._operators.image.resize import ResizeCropMirror as _ResizeCropMirror
ResizeCropMirror = _ResizeCropMirror

from torchdali._operators.geometry.affine import Rotate as _Rotate
Rotate = _Rotate

from torchdali._operators.detection.crops import SSDRandomCrop as _SSDRandomCrop
SSDRandomCrop = _SSDRandomCrop

from torchdali._operators.colour.adjust import Saturation as _Saturation
Saturation = _Saturation

from torchdali._operators.readers.sequence import FrameFolders as _SequenceReader
SequenceReader = _SequenceReader

from torchdali._operators.structure.reorder import SequenceRearrange as _SequenceRearrange
SequenceRearrange = _SequenceRearrange

from torchdali._operators.tensor.properties import Shapes as _Shapes
Shapes = _Shapes

from torchdali._operators.structure.slice import Slice as _Slice
Slice = _Slice

from torchdali._operators.audio.spectra import Spectrogram as _Spectrogram
Spectrogram = _Spectrogram

from torchdali._operators.geometry.distortions import Sphere as _Sphere
Sphere = _Sphere

from torchdali._operators.structure.reshape import Squeeze as _Squeeze
Squeeze = _Squeeze

from torchdali._operators.structure.join import Stack as _Stack
Stack = _Stack

from torchdali._operators.readers.tfrecord import TFRecord as _TFRecordReader
TFRecordReader = _TFRecordReader

from torchdali._operators.image.tensor_resize import TensorResize as _TensorResize
TensorResize = _TensorResize

from torchdali._operators.audio.features import ToDecibels as _ToDecibels
ToDecibels = _ToDecibels

from torchdali._operators.control.modules import TorchModule as _TorchModule
TorchModule = _TorchModule

from torchdali._operators.control.functions import TorchPythonFunction as _TorchPythonFunction
TorchPythonFunction = _TorchPythonFunction

from torchdali._operators.geometry.transforms import Translation as _TransformTranslation
TransformTranslation = _TransformTranslation

from torchdali._operators.structure.reorder import Transpose as _Transpose
Transpose = _Transpose

from torchdali._operators.sources.random import Uniform as _Uniform
Uniform = _Uniform

from torchdali._operators.readers.video import Video as _VideoReader
VideoReader = _VideoReader

from torchdali._operators.readers.video import VideoResize as _VideoReaderResize
VideoReaderResize = _VideoReaderResize

from torchdali._operators.geometry.affine import WarpAffine as _WarpAffine
WarpAffine = _WarpAffine

from torchdali._operators.geometry.projective import WarpPerspective as _WarpPerspective
WarpPerspective = _WarpPerspective

from torchdali._operators.geometry.distortions import Water as _Water
Water = _Water

from torchdali._operators.sources.filled import Zeros as _Zeros
Zeros = _Zeros

from torchdali._operators.sources.filled import ZerosLike as _ZerosLike
ZerosLike = _ZerosLike

from torchdali._operators.control.compose import Compose as _Compose
Compose = _Compose
