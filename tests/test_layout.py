"""The shape of the package: layers, no import circles, and folders that are short lists."""

import ast
import graphlib
import inspect
from pathlib import Path

import pytest

import torchdali

PACKAGE = Path(inspect.getfile(torchdali)).parent
LAYERS = [
    *("_alias", "_runtime", "_kernels", "_graph", "_storage", "_image", "_ops", "_data"),
    *("_showing", "_engine", "_dynamic", "_torch", "public", "_cli", "__main__"),
]
MOST_ENTRIES = 20


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


MODULES = {module_name(path): path for path in PACKAGE.rglob("*.py")}


def imports(path):
    """Also those in functions and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            for alias in node.names:
                member = f"{node.module}.{alias.name}"
                yield member if member in MODULES or node.module == "nvidia" else node.module


IMPORTS = {name: {*imports(path)} for name, path in MODULES.items()}


def height(module):
    part = [*module.split("."), "public"][1]
    return LAYERS.index(part if part in LAYERS else "public")


def test_imports_point_down_the_layers_and_never_to_dali():
    for name, imported in IMPORTS.items():
        assert not any(other.startswith("nvidia.dali") for other in imported), name
        higher = [other for other in imported & MODULES.keys() if height(other) > height(name)]
        assert not higher, f"{name} imports {higher}"


def test_no_imports_form_a_circle():
    try:
        graphlib.TopologicalSorter(IMPORTS).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" imports ".join(error.args[1][::-1]))


def test_a_folder_can_be_taken_in_at_a_glance():
    for folder in {path.parent for path in MODULES.values()}:
        found = [path for path in folder.iterdir() if not path.name.startswith(("__", "."))]
        entries = [path.name for path in found if path.suffix not in (".so", ".dll", ".typed")]
        # DALI decides which public names the top has, so they are a list of their own.
        private = [name for name in entries if name.startswith("_")] if folder == PACKAGE else []
        assert max(len(private), len(entries) - len(private)) <= MOST_ENTRIES, folder
