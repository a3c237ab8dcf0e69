# Written by tools/write_stubs.py.
from torchdali._ops.noise.noise import Gaussian as _Gaussian
Gaussian = _Gaussian

from torchdali._ops.noise.noise import SaltAndPepper as _SaltAndPepper
SaltAndPepper = _SaltAndPepper

from torchdali._ops.noise.noise import Shot as _Shot
Shot = _Shot
