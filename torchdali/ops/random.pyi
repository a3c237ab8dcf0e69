# Written by tools/write_stubs.py.
from torchdali._ops.sources.random import Beta as _Beta
Beta = _Beta

from torchdali._ops.sources.choices import Choice as _Choice
Choice = _Choice

from torchdali._ops.sources.random import CoinFlip as _CoinFlip
CoinFlip = _CoinFlip

from torchdali._ops.sources.random import Normal as _Normal
Normal = _Normal

from torchdali._ops.sources.random import Uniform as _Uniform
Uniform = _Uniform
