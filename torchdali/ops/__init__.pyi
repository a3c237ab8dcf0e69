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

from torchdali._ops.audio.decode.operator import Audio as _AudioDecoder
AudioDecoder = _AudioDecoder

from torchdali._ops.audio.signals import AudioResample as _AudioResample
AudioResample = _AudioResample

from torchdali._ops.detection.moves import BBoxPaste as _BBoxPaste
BBoxPaste = _BBoxPaste

from torchdali._ops.detection.moves import BBoxRotate as _BBoxRotate
BBoxRotate = _BBoxRotate

from torchdali._ops.sources.choices import BatchPermutation as _BatchPermutation
BatchPermutation = _BatchPermutation

from torchdali._ops.detection.moves import BbFlip as _BbFlip
BbFlip = _BbFlip

from torchdali._ops.detection.encoder import BoxEncoder as _BoxEncoder
BoxEncoder = _BoxEncoder

from torchdali._ops.colour.adjust import Brightness as _Brightness
Brightness = _Brightness

from torchdali._ops.colour.adjust import BrightnessContrast as _BrightnessContrast
BrightnessContrast = _BrightnessContrast

from torchdali._data.coco.reader import COCO as _COCOReader
COCOReader = _COCOReader

from torchdali._data.lmdb.reader import Caffe2 as _Caffe2Reader
Caffe2Reader = _Caffe2Reader

from torchdali._data.lmdb.reader import Caffe as _CaffeReader
CaffeReader = _CaffeReader

from torchdali._ops.tensor.cast import Cast as _Cast
Cast = _Cast

from torchdali._ops.tensor.cast import CastLike as _CastLike
CastLike = _CastLike

from torchdali._ops.structure.join import Cat as _Cat
Cat = _Cat

from torchdali._ops.colour.clahe import Clahe as _Clahe
Clahe = _Clahe

from torchdali._ops.sources.random import CoinFlip as _CoinFlip
CoinFlip = _CoinFlip

from torchdali._ops.colour.spaces import ColorSpaceConversion as _ColorSpaceConversion
ColorSpaceConversion = _ColorSpaceConversion

from torchdali._ops.colour.adjust import ColorTwist as _ColorTwist
ColorTwist = _ColorTwist

from torchdali._ops.sources.constant import ListedConstant as _Constant
Constant = _Constant

from torchdali._ops.colour.adjust import Contrast as _Contrast
Contrast = _Contrast

from torchdali._ops.geometry.coordinates import CoordFlip as _CoordFlip
CoordFlip = _CoordFlip

from torchdali._ops.geometry.coordinates import CoordTransform as _CoordTransform
CoordTransform = _CoordTransform

from torchdali._ops.structure.reorder import Copy as _Copy
Copy = _Copy

from torchdali._ops.image.crop import Crop as _Crop
Crop = _Crop

from torchdali._ops.image.normalize import CropCastPermute as _CropCastPermute
CropCastPermute = _CropCastPermute

from torchdali._ops.image.normalize import CropMirrorNormalize as _CropMirrorNormalize
CropMirrorNormalize = _CropMirrorNormalize

from torchdali._ops.control.functions import DLTensorPythonFunction as _DLTensorPythonFunction
DLTensorPythonFunction = _DLTensorPythonFunction

from torchdali._ops.colour.debayer import Debayer as _Debayer
Debayer = _Debayer

from torchdali._ops.filters.ranks import Dilate as _Dilate
Dilate = _Dilate

from torchdali._ops.image.dump import DumpImage as _DumpImage
DumpImage = _DumpImage

from torchdali._ops.structure.reorder import ElementExtract as _ElementExtract
ElementExtract = _ElementExtract

from torchdali._ops.colour.levels import Equalize as _Equalize
Equalize = _Equalize

from torchdali._ops.structure.erase import Erase as _Erase
Erase = _Erase

from torchdali._ops.filters.ranks import Erode as _Erode
Erode = _Erode

from torchdali._ops.structure.reshape import ExpandDims as _ExpandDims
ExpandDims = _ExpandDims

from torchdali._ops.sources.external import ExternalSource as _ExternalSource
ExternalSource = _ExternalSource

from torchdali._ops.image.resize import FastResizeCropMirror as _FastResizeCropMirror
FastResizeCropMirror = _FastResizeCropMirror

from torchdali._data.files.reader import File as _FileReader
FileReader = _FileReader

from torchdali._ops.filters.custom import Filter as _Filter
Filter = _Filter

from torchdali._ops.image.flip import Flip as _Flip
Flip = _Flip

from torchdali._ops.sources.filled import Full as _Full
Full = _Full

from torchdali._ops.sources.filled import FullLike as _FullLike
FullLike = _FullLike

from torchdali._ops.filters.gaussian import GaussianBlur as _GaussianBlur
GaussianBlur = _GaussianBlur

from torchdali._ops.tensor.properties import GetProperty as _GetProperty
GetProperty = _GetProperty

from torchdali._ops.image.grid_mask import GridMask as _GridMask
GridMask = _GridMask

from torchdali._ops.colour.adjust import Hsv as _Hsv
Hsv = _Hsv

from torchdali._ops.colour.adjust import Hue as _Hue
Hue = _Hue

from torchdali._ops.image.decode import Image as _ImageDecoder
ImageDecoder = _ImageDecoder

from torchdali._ops.image.decode import ImageCrop as _ImageDecoderCrop
ImageDecoderCrop = _ImageDecoderCrop

from torchdali._ops.image.decode import ImageRandomCrop as _ImageDecoderRandomCrop
ImageDecoderRandomCrop = _ImageDecoderRandomCrop

from torchdali._ops.image.decode import ImageSlice as _ImageDecoderSlice
ImageDecoderSlice = _ImageDecoderSlice

from torchdali._ops.geometry.distortions import Jitter as _Jitter
Jitter = _Jitter

from torchdali._ops.noise.jpeg_distortion import JpegCompressionDistortion as _JpegCompressionDistortion
JpegCompressionDistortion = _JpegCompressionDistortion

from torchdali._ops.filters.laplacian import Laplacian as _Laplacian
Laplacian = _Laplacian

from torchdali._ops.colour.levels import LookupTable as _LookupTable
LookupTable = _LookupTable

from torchdali._ops.audio.features import MFCC as _MFCC
MFCC = _MFCC

from torchdali._data.recordio.reader import MXNet as _MXNetReader
MXNetReader = _MXNetReader

from torchdali._ops.filters.ranks import MedianBlur as _MedianBlur
MedianBlur = _MedianBlur

from torchdali._ops.audio.features import MelFilterBank as _MelFilterBank
MelFilterBank = _MelFilterBank

from torchdali._ops.image.multi_paste import MultiPaste as _MultiPaste
MultiPaste = _MultiPaste

from torchdali._data.nemo.reader import NemoAsr as _NemoAsrReader
NemoAsrReader = _NemoAsrReader

from torchdali._ops.audio.silence import NonsilentRegion as _NonsilentRegion
NonsilentRegion = _NonsilentRegion

from torchdali._ops.sources.random import Normal as _NormalDistribution
NormalDistribution = _NormalDistribution

from torchdali._ops.tensor.standardise import Normalize as _Normalize
Normalize = _Normalize

from torchdali._ops.image.normalize import NormalizePermute as _NormalizePermute
NormalizePermute = _NormalizePermute

from torchdali._data.npy.reader import Numpy as _NumpyReader
NumpyReader = _NumpyReader

from torchdali._ops.structure.one_hot import OneHot as _OneHot
OneHot = _OneHot

from torchdali._ops.sources.filled import Ones as _Ones
Ones = _Ones

from torchdali._ops.sources.filled import OnesLike as _OnesLike
OnesLike = _OnesLike

from torchdali._ops.flow.optical_flow import OpticalFlow as _OpticalFlow
OpticalFlow = _OpticalFlow

from torchdali._ops.structure.slice import Pad as _Pad
Pad = _Pad

from torchdali._ops.image.paste import Paste as _Paste
Paste = _Paste

from torchdali._ops.image.decode import PeekImageShape as _PeekImageShape
PeekImageShape = _PeekImageShape

from torchdali._ops.tensor.properties import PerFrame as _PerFrame
PerFrame = _PerFrame

from torchdali._ops.structure.reorder import PermuteBatch as _PermuteBatch
PermuteBatch = _PermuteBatch

from torchdali._ops.audio.spectra import PowerSpectrum as _PowerSpectrum
PowerSpectrum = _PowerSpectrum

from torchdali._ops.audio.levels import PreemphasisFilter as _PreemphasisFilter
PreemphasisFilter = _PreemphasisFilter

from torchdali._ops.control.functions import PythonFunction as _PythonFunction
PythonFunction = _PythonFunction

from torchdali._ops.sources.crop_windows import ROIRandomCrop as _ROIRandomCrop
ROIRandomCrop = _ROIRandomCrop

from torchdali._ops.detection.crops import RandomBBoxCrop as _RandomBBoxCrop
RandomBBoxCrop = _RandomBBoxCrop

from torchdali._ops.sources.crop_windows import RandomCropGenerator as _RandomCropGenerator
RandomCropGenerator = _RandomCropGenerator

from torchdali._ops.image.resize import RandomResizedCrop as _RandomResizedCrop
RandomResizedCrop = _RandomResizedCrop

from torchdali._ops.structure.reshape import Reinterpret as _Reinterpret
Reinterpret = _Reinterpret

from torchdali._ops.geometry.projective import Remap as _Remap
Remap = _Remap

from torchdali._ops.structure.reshape import Reshape as _Reshape
Reshape = _Reshape

from torchdali._ops.image.resize import Resize as _Resize
Resize = _Resize

from torchdali._ops.image.resize import ResizeCropMirror as _ResizeCropMirror
ResizeCropMirror = _ResizeCropMirror

from torchdali._ops.geometry.affine import Rotate as _Rotate
Rotate = _Rotate

from torchdali._ops.detection.crops import SSDRandomCrop as _SSDRandomCrop
SSDRandomCrop = _SSDRandomCrop

from torchdali._ops.colour.adjust import Saturation as _Saturation
Saturation = _Saturation

from torchdali._data.video.sequence import FrameFolders as _SequenceReader
SequenceReader = _SequenceReader

from torchdali._ops.structure.reorder import SequenceRearrange as _SequenceRearrange
SequenceRearrange = _SequenceRearrange

from torchdali._ops.tensor.properties import Shapes as _Shapes
Shapes = _Shapes

from torchdali._ops.structure.slice import Slice as _Slice
Slice = _Slice

from torchdali._ops.audio.spectra import Spectrogram as _Spectrogram
Spectrogram = _Spectrogram

from torchdali._ops.geometry.distortions import Sphere as _Sphere
Sphere = _Sphere

from torchdali._ops.structure.reshape import Squeeze as _Squeeze
Squeeze = _Squeeze

from torchdali._ops.structure.join import Stack as _Stack
Stack = _Stack

from torchdali._data.tfrecord.reader import TFRecord as _TFRecordReader
TFRecordReader = _TFRecordReader

from torchdali._ops.image.tensor_resize import TensorResize as _TensorResize
TensorResize = _TensorResize

from torchdali._ops.audio.levels import ToDecibels as _ToDecibels
ToDecibels = _ToDecibels

from torchdali._ops.control.modules import TorchModule as _TorchModule
TorchModule = _TorchModule

from torchdali._ops.control.functions import TorchPythonFunction as _TorchPythonFunction
TorchPythonFunction = _TorchPythonFunction

from torchdali._ops.geometry.transforms import Translation as _TransformTranslation
TransformTranslation = _TransformTranslation

from torchdali._ops.structure.reorder import Transpose as _Transpose
Transpose = _Transpose

from torchdali._ops.sources.random import Uniform as _Uniform
Uniform = _Uniform

from torchdali._data.video.reader import Video as _VideoReader
VideoReader = _VideoReader

from torchdali._data.video.reader import VideoResize as _VideoReaderResize
VideoReaderResize = _VideoReaderResize

from torchdali._ops.geometry.affine import WarpAffine as _WarpAffine
WarpAffine = _WarpAffine

from torchdali._ops.geometry.projective import WarpPerspective as _WarpPerspective
WarpPerspective = _WarpPerspective

from torchdali._ops.geometry.distortions import Water as _Water
Water = _Water

from torchdali._ops.sources.filled import Zeros as _Zeros
Zeros = _Zeros

from torchdali._ops.sources.filled import ZerosLike as _ZerosLike
ZerosLike = _ZerosLike

from torchdali._ops.control.compose import Compose as _Compose
Compose = _Compose
