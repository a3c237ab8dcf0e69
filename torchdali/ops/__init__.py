"""The operators as modules: ``ops.Resize(size=224)(images)``."""

from torchdali._namespaces import export_classes as _export
from torchdali._ops.control.compose import Compose as Compose

_export(__name__)
