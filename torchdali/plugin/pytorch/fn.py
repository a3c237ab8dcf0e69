"""Where DALI keeps its one operator for torch. It is in ``torchdali.fn`` too."""

from torchdali.fn import torch_python_function

__all__ = ["torch_python_function"]
