"""The external source, where some DALI programs import it from."""

from torchdali.fn import external_source
from torchdali.ops import ExternalSource

__all__ = ["ExternalSource", "external_source"]
