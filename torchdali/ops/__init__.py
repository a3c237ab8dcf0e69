"""The operators as modules: ``ops.Resize(size=224)(images)``."""

from torchdali._ops.control.compose import Compose as Compose
from torchdali.ops._namespaces import export_classes as _export

_export(__name__)
