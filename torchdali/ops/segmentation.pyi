# Written by tools/write_stubs.py.
from torchdali._ops.detection.masks import RandomMaskPixel as _RandomMaskPixel
RandomMaskPixel = _RandomMaskPixel

from torchdali._ops.detection.masks import RandomObjectBBox as _RandomObjectBBox
RandomObjectBBox = _RandomObjectBBox

from torchdali._ops.detection.polygons import SelectMasks as _SelectMasks
SelectMasks = _SelectMasks
