"""The code that a module's source defines, and the names under which it does so."""

import functools
import inspect
import sys
from collections.abc import Iterator
from types import CodeType, FrameType


def _children(code: CodeType) -> Iterator[CodeType]:
    return (constant for constant in code.co_consts if isinstance(constant, CodeType))


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """It, and the code of the functions and classes that it defines."""
    yield code
    for child in _children(code):
        yield from codes_in(child)


if sys.version_info >= (3, 11):

    def _named(code: CodeType) -> Iterator[tuple[str, CodeType]]:
        return ((inner.co_qualname, inner) for inner in codes_in(code))

    def qualified_name(frame: FrameType) -> str:
        """The ``__qualname__`` of the function that a frame runs."""
        return frame.f_code.co_qualname

else:  # Code does not know its qualified name yet.

    def _named(code: CodeType, prefix: str = "") -> Iterator[tuple[str, CodeType]]:
        for child in _children(code):
            yield (name := prefix + child.co_name), child
            is_function = child.co_flags & inspect.CO_OPTIMIZED
            yield from _named(child, name + (".<locals>." if is_function else "."))

    @functools.cache
    def _names(module: str) -> dict[tuple[str, int], str]:
        found = definitions(module).items()
        return {(c.co_name, c.co_firstlineno): name for name, codes in found for c in codes}

    def qualified_name(frame: FrameType) -> str:
        """The ``__qualname__`` of the function that a frame runs."""
        code, names = frame.f_code, _names(frame.f_globals.get("__name__", ""))
        return names.get((code.co_name, code.co_firstlineno), code.co_name)


@functools.cache
def definitions(module: str) -> dict[str, list[CodeType]]:
    """What the module's source defines, by qualified name."""
    get_code = getattr(getattr(sys.modules.get(module), "__loader__", None), "get_code", None)
    source = get_code(module) if get_code else None
    found: dict[str, list[CodeType]] = {}
    for name, code in _named(source) if source else ():
        found.setdefault(name, []).append(code)
    return found
