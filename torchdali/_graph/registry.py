"""Every operator by name. ``fn``, ``ops``, their stubs and the contract tests come from here."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torchdali._graph.operator import Operator

# Keys are paths below `ops`, such as "readers.File". Internal ones start with an underscore.
OPERATORS: dict[str, type[Operator]] = {}

_WORDS_WITH_INNER_CAPITALS = ("BBox", "MXNet", "TFRecord")


def public_operators() -> dict[str, type[Operator]]:
    return {path: operator for path, operator in OPERATORS.items() if not path.startswith("_")}


def function_path(class_path: str) -> str:
    """The path below ``fn``: "decoders.ImageCrop" gives "decoders.image_crop"."""
    for word in _WORDS_WITH_INNER_CAPITALS:
        class_path = class_path.replace(word, word.capitalize())
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])", "_", class_path).lower()
