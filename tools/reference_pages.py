"""The Markdown of the manual's reference pages, made from the registry. docs/conf.py calls it."""

import importlib
import inspect
from enum import Enum
from pathlib import Path
from typing import Any

from sphinx.ext.napoleon import Config, GoogleDocstring
from write_stubs import parameter_stub

from torchdali._graph.arguments import collect_fields
from torchdali._graph.operator import Operator
from torchdali._graph.registry import function_path, public_operators
from torchdali.auto_aug.core._augmentation import Augmentation
from torchdali.ops._namespaces import function_signature

DALI_OPERATORS = (Path(__file__).parents[1] / "docs/dali-operators.txt").read_text().split()
# A name that several of these export is described under the first.
_MODULES = """
torchdali torchdali.plugin.pytorch torchdali.plugin.pytorch.torch_utils torchdali.plugin.lightning
torchdali.data_node torchdali.pipeline torchdali.tensors torchdali.types torchdali.math
torchdali.tfrecord torchdali.pickling torchdali.backend torchdali.auto_aug.core
torchdali.auto_aug.augmentations torchdali.plugin.pytorch.experimental.proxy
torchdali.plugin.pytorch.loader_evaluator torchdali.experimental.dynamic
torchdali.experimental.dynamic.random torchdali.experimental.dynamic.checkpoint
torchdali.auto_aug.auto_augment torchdali.auto_aug.rand_augment torchdali.auto_aug.trivial_augment
"""


def _quoted(names: list[str] | tuple[str, ...]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _rst(text: str) -> str:
    return f"```{{eval-rst}}\n{text}\n```"


def _signature(operator: type[Operator]) -> str:
    lines = []
    for name, parameter in function_signature(operator).parameters.items():
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            lines.append(str(parameter))
        elif name not in collect_fields(Operator):
            if parameter.kind is parameter.KEYWORD_ONLY and not {"*", "*more"} & {*lines}:
                lines.append("*")
            lines.append(parameter_stub(parameter))
    body = "".join(f"    {line},\n" for line in lines)
    return f"```python\nfn.{function_path(operator.registered_as)}(\n{body})\n```"


def _operator(operator: type[Operator]) -> str:
    path = operator.registered_as
    aliases = [p for p, other in public_operators().items() if other is operator and p != path]
    facts = {
        "Class": [f"ops.{path}"],
        "Devices": operator.devices,
        "May be nodes": [name for name, field in operator.fields.items() if field.varies],
        "Also named": [f"fn.{function_path(alias)}" for alias in aliases],
        "Old or unused arguments": [*operator.former_arguments],
    }
    docstring = inspect.cleandoc(operator.__doc__ or "")
    return "\n\n".join(
        [
            f"(fn.{function_path(path)})=\n## {function_path(path)}",
            _signature(operator),
            _rst(str(GoogleDocstring(docstring, Config(napoleon_use_param=False)))),
            " ".join(f"**{label}:** {_quoted(names)}." for label, names in facts.items() if names),
        ]
    )


def operator_reference() -> str:
    operators = sorted({*public_operators().values()}, key=lambda o: function_path(o.registered_as))
    index = " · ".join(_link(operator.registered_as, operator) for operator in operators)
    return "\n\n".join([index, *map(_operator, operators)])


def _link(path: str, operator: type[Operator]) -> str:
    return f"[`{function_path(path)}`](#fn.{function_path(operator.registered_as)})"


def coverage() -> str:
    ours = public_operators()
    count = sum(path in ours for path in DALI_OPERATORS)
    lines = [f"torchdali has **{count} of the {len(DALI_OPERATORS)}**.", ""]
    lines += ["| DALI's operator | torchdali's | devices |", "|---|---|---|"]
    for path in sorted(DALI_OPERATORS, key=lambda path: (path in ours, function_path(path))):
        cells = "**missing** |"
        if operator := ours.get(path):
            cells = f"{_link(path, operator)} | {', '.join(operator.devices)}"
        lines.append(f"| `{function_path(path)}` | {cells} |")
    return "\n".join(lines)


def _described(path: str, value: Any) -> str:
    if not inspect.isclass(value):
        return _rst(f".. autofunction:: {path}")
    # The data module's private base only passes Lightning's own hooks on.
    foreign = [
        base.__name__
        for base in value.__mro__
        if not base.__module__.startswith("torchdali") or base.__name__ == "_EitherDataModule"
    ]
    options = f"\n   :inherited-members: {', '.join(foreign)}"
    if value.__module__ == "torchdali._runtime.tensors":  # Most of their names say all.
        options += "\n   :undoc-members:"
    if issubclass(value, Enum):
        options = "\n   :undoc-members:"
    # autodoc tells bases by name, and torch's loader has ours. An operator inherits only internals.
    elif value.__name__ in foreign or issubclass(value, Operator):
        options = ""
    return _rst(f".. autoclass:: {path}\n   :members:{options}")


def api() -> str:
    parts, seen = [], {*public_operators().values()}
    for module in map(importlib.import_module, _MODULES.split()):
        parts.append(f"## {module.__name__}")
        # Without `__all__`, a module's imports are among its names.
        exports_imports = hasattr(module, "__all__") or module.__name__ == "torchdali.types"
        home = "torchdali" if exports_imports else module.__name__
        if augmentations := [n for n, v in vars(module).items() if isinstance(v, Augmentation)]:
            parts.append(f"The standard augmentations are {_quoted(sorted(augmentations))}.")
            continue
        for name in getattr(module, "__all__", vars(module)):
            value = getattr(module, name)
            if name.startswith("_") or not (inspect.isclass(value) or inspect.isfunction(value)):
                continue
            if value.__module__.startswith(home) and value not in seen:
                seen.add(value)
                parts.append(_described(f"{module.__name__}.{name}", value))
    return "\n\n".join(parts)


PAGES = {"operator-reference": operator_reference, "coverage": coverage, "api": api}
