# Written by tools/write_stubs.py.
from torchdali._ops.video.streaming import VideoInput as _Video
Video = _Video
