"""Importing this module registers all that is recorded for tensors."""

import sys
from contextlib import suppress

from torchdali._torch.capture.tensors import (  # noqa: F401
    arithmetic,
    copies,
    decoders,
    kernels,
    libraries,
)

_waiting = {
    "torch._dynamo.eval_frame": libraries.torch_compile,
    "torch.jit._trace": libraries.torch_trace,
    "timm.data.loader": libraries.timm_loader,
    "timm.data.mixup": libraries.timm_mixup,
    "transformers.image_processing_backends": libraries.transformers_backends,
}


def hook_libraries() -> None:
    """Add the hooks for optional libraries that the program has imported since the last call."""
    for name in [name for name in [*_waiting] if name in sys.modules]:
        if (add_hooks := _waiting.pop(name, None)) is not None:
            with suppress(AttributeError):  # This version of the library is made otherwise.
                add_hooks(sys.modules[name])
