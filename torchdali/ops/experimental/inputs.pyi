# Written by tools/write_stubs.py.
from torchdali._operators.video.streaming import VideoInput as _Video
Video = _Video
