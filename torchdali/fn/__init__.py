"""The operators as functions: ``fn.resize(images, size=224)``."""

from torchdali.ops._namespaces import export_functions as _export

_export(__name__)
