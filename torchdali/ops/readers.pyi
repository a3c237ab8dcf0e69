# Written by tools/write_stubs.py.
from torchdali._data.arrow.ipc import Arrow as _Arrow
Arrow = _Arrow

from torchdali._data.coco.reader import COCO as _COCO
COCO = _COCO

from torchdali._data.lmdb.reader import Caffe as _Caffe
Caffe = _Caffe

from torchdali._data.lmdb.reader import Caffe2 as _Caffe2
Caffe2 = _Caffe2

from torchdali._data.files.reader import File as _File
File = _File

from torchdali._data.fits.reader import Fits as _Fits
Fits = _Fits

from torchdali._data.mds.reader import Mds as _MDS
MDS = _MDS

from torchdali._data.recordio.reader import MXNet as _MXNet
MXNet = _MXNet

from torchdali._data.nemo.reader import NemoAsr as _NemoAsr
NemoAsr = _NemoAsr

from torchdali._data.npy.reader import Numpy as _Numpy
Numpy = _Numpy

from torchdali._data.arrow.parquet.reader import Parquet as _Parquet
Parquet = _Parquet

from torchdali._data.video.sequence import FrameFolders as _Sequence
Sequence = _Sequence

from torchdali._data.tfrecord.reader import TFRecord as _TFRecord
TFRecord = _TFRecord

from torchdali._data.video.reader import Video as _Video
Video = _Video

from torchdali._data.video.reader import VideoResize as _VideoResize
VideoResize = _VideoResize

from torchdali._data.webdataset.reader import Webdataset as _Webdataset
Webdataset = _Webdataset
