"""Lets a torch dataset use a pipeline as its transform."""

from torchdali._torch.proxy.loader import DataLoader
from torchdali._torch.proxy.server import DALIServer

__all__ = ["DALIServer", "DataLoader"]
