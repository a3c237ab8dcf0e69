# Written by tools/write_stubs.py.
from torchdali._operators.readers.coco import COCO as _COCO
COCO = _COCO

from torchdali._operators.readers.caffe import Caffe as _Caffe
Caffe = _Caffe

from torchdali._operators.readers.caffe import Caffe2 as _Caffe2
Caffe2 = _Caffe2

from torchdali._operators.sources.files import File as _File
File = _File

from torchdali._operators.readers.fits import Fits as _Fits
Fits = _Fits

from torchdali._operators.readers.mxnet import MXNet as _MXNet
MXNet = _MXNet

from torchdali._operators.readers.nemo import NemoAsr as _NemoAsr
NemoAsr = _NemoAsr

from torchdali._operators.readers.numpy import Numpy as _Numpy
Numpy = _Numpy

from torchdali._operators.readers.sequence import FrameFolders as _Sequence
Sequence = _Sequence

from torchdali._operators.readers.tfrecord import TFRecord as _TFRecord
TFRecord = _TFRecord

from torchdali._operators.readers.video import Video as _Video
Video = _Video

from torchdali._operators.readers.video import VideoResize as _VideoResize
VideoResize = _VideoResize

from torchdali._operators.readers.webdataset import Webdataset as _Webdataset
Webdataset = _Webdataset
