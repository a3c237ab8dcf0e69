"""Where the supported versions of torch and torchvision differ."""

import inspect

import torchvision
from torch.torch_version import TorchVersion
from torch.utils.data import DataLoader
from torchvision.transforms import v2

TORCHVISION = TorchVersion(".".join(torchvision.__version__.split(".")[:2]))
# The two methods that a v2 transform overrides were private in torchvision 0.20.
_ARE_PUBLIC = hasattr(v2.Transform, "make_params")
MAKE_PARAMS = "make_params" if _ARE_PUBLIC else "_get_params"
TRANSFORM = "transform" if _ARE_PUBLIC else "_transform"
# torch 2.5 always keeps the order of batches, which `in_order=False` permits too.
HAS_IN_ORDER = "in_order" in inspect.signature(DataLoader.__init__).parameters
