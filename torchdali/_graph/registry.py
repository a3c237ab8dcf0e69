"""Every operator by name. ``fn``, ``ops``, their stubs and the contract tests come from here."""

import re
from typing import Any

# Keys are paths below `ops`, such as "readers.File". Internal ones start with an underscore.
# Through it, nodes use the operators that are built on them, as for `node + 1`.
OPERATORS: dict[str, type[Any]] = {}

_WORDS_WITH_INNER_CAPITALS = ("BBox", "MXNet", "TFRecord")


def public_operators() -> dict[str, type[Any]]:
    return {path: operator for path, operator in OPERATORS.items() if not path.startswith("_")}


def function_path(class_path: str) -> str:
    """The path below ``fn``: "decoders.ImageCrop" gives "decoders.image_crop"."""
    for word in _WORDS_WITH_INNER_CAPITALS:
        class_path = class_path.replace(word, word.capitalize())
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])", "_", class_path).lower()
