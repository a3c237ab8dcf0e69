# Written by tools/write_stubs.py.
from torchdali._ops.tensor.reductions import Max as _Max
Max = _Max

from torchdali._ops.tensor.reductions import Mean as _Mean
Mean = _Mean

from torchdali._ops.tensor.reductions import MeanSquare as _MeanSquare
MeanSquare = _MeanSquare

from torchdali._ops.tensor.reductions import Min as _Min
Min = _Min

from torchdali._ops.tensor.reductions import RMS as _RMS
RMS = _RMS

from torchdali._ops.tensor.reductions import StdDev as _StdDev
StdDev = _StdDev

from torchdali._ops.tensor.reductions import Sum as _Sum
Sum = _Sum

from torchdali._ops.tensor.reductions import Variance as _Variance
Variance = _Variance
