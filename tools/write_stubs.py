"""Writes the .pyi files that show `fn` and `ops` to editors. Run it after changing an operator."""

import inspect
import re
import textwrap
from collections import defaultdict
from enum import Enum
from pathlib import Path

import torchdali
from torchdali._graph.arguments import REQUIRED, describe
from torchdali._graph.operator import Operator
from torchdali._graph.registry import function_path, public_operators
from torchdali.ops._namespaces import function_signature

HEADER = "# Written by tools/write_stubs.py.\n"
IMPORTS = {
    "Callable": "from collections.abc import Callable",
    "Sequence": "from collections.abc import Sequence",
    "PathLike": "from os import PathLike",
    "Any": "from typing import Any",
    "Literal": "from typing import Literal",
    "ndarray": "from numpy import ndarray",
    "Tensor": "from torch import Tensor",
    r"torch\.dtype": "import torch",
    "DataNode": "from torchdali.data_node import DataNode",
    **{
        name: f"from torchdali.types import {name}"
        for name in ("DALIDataType", "DALIImageType", "DALIInterpType")
    },
}


def parameter_stub(parameter: inspect.Parameter) -> str:
    annotation = "Any" if parameter.annotation is REQUIRED else describe(parameter.annotation)
    if (default := parameter.default) is REQUIRED:
        return f"{parameter.name}: {annotation}"
    shown = str(default) if isinstance(default, Enum) else repr(default)
    return f"{parameter.name}: {annotation} = {shown if len(shown) < 40 else '...'}"


def function_stub(name: str, operator: type[Operator]) -> str:
    kinds = defaultdict(list)
    for parameter in function_signature(operator).parameters.values():
        kinds[parameter.kind].append(parameter_stub(parameter))
    inputs = kinds[inspect.Parameter.POSITIONAL_ONLY]
    lines = [*inputs, *["/"] * bool(inputs), *kinds[inspect.Parameter.POSITIONAL_OR_KEYWORD]]
    lines.append("*" + "".join(kinds[inspect.Parameter.VAR_POSITIONAL]))
    lines += [
        *kinds[inspect.Parameter.KEYWORD_ONLY],
        *["**hints: Any"] * bool(operator.former_arguments),
    ]
    body = "".join(f"{line},\n" for line in lines)
    doc = f'"""{inspect.cleandoc(operator.__doc__ or "")}\n"""\n'
    return f"def {name}(\n{textwrap.indent(body, '    ')}) -> Any:\n{textwrap.indent(doc, '    ')}"


def alias_stub(name: str, operator: type[Operator]) -> str:
    module, _, original = f"torchdali.fn.{function_path(operator.registered_as)}".rpartition(".")
    return f"from {module} import {original} as _{name}\n{name} = _{name}\n"


def class_stub(name: str, operator: type) -> str:
    return f"from {operator.__module__} import {operator.__name__} as _{name}\n{name} = _{name}\n"


def stubs() -> dict[Path, str]:
    """The text of each stub, by its path in the package."""
    members: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for path, operator in sorted(public_operators().items()):
        *group, name = path.split(".")
        members[("ops", *group)].append(class_stub(name, operator))
        write = function_stub if path == operator.registered_as else alias_stub
        members[("fn", *group)].append(write(function_path(name), operator))
    members["ops",].append(class_stub("Compose", torchdali.Compose))
    modules = {module[:depth] for module in members for depth in range(1, len(module) + 1)}
    texts = {}
    for module in modules:
        children = sorted(other[-1] for other in modules if other[:-1] == module)
        body = "\n".join(members[module])
        imports = [line for name, line in IMPORTS.items() if re.search(rf"\b{name}\b", body)]
        imports *= module[0] == "fn"  # `ops` has no annotations, but has a class named Sequence.
        imports += [f"from . import {child} as {child}" for child in children]
        path = Path(*module, "__init__.pyi") if children else Path(*module).with_suffix(".pyi")
        texts[path] = HEADER + "\n".join([*imports, "", body]).strip() + "\n"
    return texts


if __name__ == "__main__":
    for stub, text in stubs().items():
        target = Path(torchdali.__file__).parent / stub
        target.parent.mkdir(exist_ok=True)
        target.write_text(text)
