# Written by tools/write_stubs.py.
from torchdali._operators.filters.noise import Gaussian as _Gaussian
Gaussian = _Gaussian

from torchdali._operators.filters.noise import SaltAndPepper as _SaltAndPepper
SaltAndPepper = _SaltAndPepper

from torchdali._operators.filters.noise import Shot as _Shot
Shot = _Shot
