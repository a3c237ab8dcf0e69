# Written by tools/write_stubs.py.
from torchdali._ops.geometry.transforms import Combine as _Combine
Combine = _Combine

from torchdali._ops.geometry.transforms import Crop as _Crop
Crop = _Crop

from torchdali._ops.geometry.transforms import Rotation as _Rotation
Rotation = _Rotation

from torchdali._ops.geometry.transforms import Scale as _Scale
Scale = _Scale

from torchdali._ops.geometry.transforms import Shear as _Shear
Shear = _Shear

from torchdali._ops.geometry.transforms import Translation as _Translation
Translation = _Translation
