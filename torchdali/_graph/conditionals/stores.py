"""The places that a branch may assign to, each as a mapping that can be saved and restored."""

from collections.abc import Callable, Iterator, MutableMapping
from types import FunctionType
from typing import Any

from torchdali._runtime.errors import ArgumentError


class _Named(MutableMapping[str, Any]):
    """Those of some names that have a value."""

    names: tuple[str, ...]

    def __iter__(self) -> Iterator[str]:
        return iter([name for name in self.names if name in self])

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Variables(_Named):
    """The variables that a lambda mentions, which it shares with the function around it."""

    def __init__(self, mention: FunctionType) -> None:
        code = mention.__code__
        self._cells = dict(zip(code.co_freevars, mention.__closure__ or (), strict=True))
        self._globals, self.names = mention.__globals__, (*code.co_freevars, *code.co_names)

    def __getitem__(self, name: str) -> Any:
        try:
            return self._cells[name].cell_contents if name in self._cells else self._globals[name]
        except ValueError:
            raise KeyError(name) from None

    def __setitem__(self, name: str, value: Any) -> None:
        if name in self._cells:
            self._cells[name].cell_contents = value
        else:
            self._globals[name] = value

    def __delitem__(self, name: str) -> None:
        if name in self._cells:
            del self._cells[name].cell_contents
        else:
            del self._globals[name]


class _Attributes(_Named):
    def __init__(self, owner: Any) -> None:
        self._owner, self.names = owner, ()

    def __getitem__(self, name: str) -> Any:
        try:
            return getattr(self._owner, name)
        except AttributeError:
            raise KeyError(name) from None

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self._owner, name, value)

    def __delitem__(self, name: str) -> None:
        delattr(self._owner, name)


# Gives an object, and mentions the attribute that is assigned; or ``None`` if an item is.
Part = tuple[Callable[[], Any], FunctionType | None]


def existing(get: Callable[[], Any]) -> Any:
    """The object, or ``None`` if it is only made in the branch."""
    try:
        return get()
    except (NameError, AttributeError, LookupError, TypeError):
        return None


def stores_of(parts: tuple[Part, ...], changed: list[Any]) -> list[Any]:
    """``changed`` are objects that may be changed in place."""
    stores: dict[tuple[int, bool], Any] = {
        (id(owner), False): owner for owner in changed if isinstance(owner, list | dict)
    }
    for get, attribute in parts:
        if (owner := existing(get)) is None:
            continue
        if attribute is not None:
            store = stores.setdefault((id(owner), True), _Attributes(owner))
            # The code has the name as Python has mangled it.
            store.names = (*{*store.names, *attribute.__code__.co_names},)
        elif isinstance(owner, list | MutableMapping):
            stores[id(owner), False] = owner
        else:
            raise ArgumentError(
                f"a branch on a node assigns to an item of a {type(owner).__name__}, which all "
                "samples would see; use a list or a dict, or make the object in the branch"
            )
    return [*stores.values()]


def read(store: Any) -> dict[Any, Any]:
    return dict(enumerate(store) if isinstance(store, list) else store.items())


def write(store: Any, contents: dict[Any, Any]) -> None:
    if isinstance(store, list):
        store[:] = contents.values()
        return
    for key in [key for key in store if key not in contents]:
        del store[key]
    store.update(contents)
