"""Fills dynamic mode's modules from the registry."""

from functools import partial

from torchdali._data.reader import Reader
from torchdali._dynamic.operators import as_function
from torchdali._dynamic.readers import as_class
from torchdali._graph.registry import function_path, public_operators
from torchdali._graph.source import Source
from torchdali.ops._namespaces import export, function_signature


def export_operators(package: str) -> None:
    for path, kind in public_operators().items():
        if path != kind.registered_as and not path.startswith("experimental."):
            continue  # Names from DALI 0.x are older than dynamic mode.
        if issubclass(kind, Reader):
            export(f"{package}.{path}", partial(as_class, kind))
        elif not issubclass(kind, Source) and not kind.is_ordered:  # Python is at hand anyway.
            make = partial(as_function, kind, function_signature(kind))
            export(f"{package}.{function_path(path)}", make)
