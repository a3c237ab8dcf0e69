"""The states of several readers and generators, saved together."""

import glob
import json
import os
import re
import string
from pathlib import Path
from typing import Any

from torchdali._engine.saving.states import from_json, has_form, opened
from torchdali._runtime.errors import ArgumentError
from torchdali._storage.saving import replace_file

_FORMAT, _VERSION = "torchdali.dynamic.Checkpoint", 1
_AUTOMATIC = "__op_"


def _numbered_files(pattern: str) -> dict[int, str]:
    """The files that the pattern gives for some ``seq``."""
    # glob does not give doubled slashes back.
    parts = string.Formatter().parse(str(Path(pattern)))
    pieces = [(text, field) for text, field, _, _ in parts]
    if {field for _, field in pieces} - {None, "seq"}:
        raise ArgumentError(f"a checkpoint's name may only have the field {{seq}}: {pattern!r}")
    wildcard = "".join(glob.escape(text) + "*" * bool(field) for text, field in pieces)
    rule = "".join(re.escape(text) + r" *(\d+)" * bool(field) for text, field in pieces)
    for seq in (1, 1010):  # A file that is not found again would be written over.
        match = re.fullmatch(rule, str(Path(pattern)).format(seq=seq))
        if not match or {*map(int, match.groups())} - {seq}:
            raise ArgumentError(
                f"{{seq}} must give a plain number, as {{seq:04d}} does: {pattern!r}"
            )
    found = filter(None, (re.fullmatch(rule, path) for path in glob.glob(wildcard)))
    return {int(match[1]) if match.groups() else 0: match[0] for match in found}


class Checkpoint:
    """Collects and restores the states of the readers and generators that are registered with it.

    Attributes:
        is_complete: its states come from ``collect``.
        is_loaded: its states come from ``load`` or ``deserialize``.
    """

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Forget all objects and states."""
        self._objects: dict[str, Any] = {}
        self._states: dict[str, tuple[Any, str | None]] = {}
        self._unapplied: set[str] = set()
        self.is_complete = self.is_loaded = False

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._objects)

    def __len__(self) -> int:
        return len(self._objects)

    def __contains__(self, name: str) -> bool:
        return name in self._objects

    def register(self, op: Any, name: str | None = None) -> str:
        """Add an object, and give it any loaded state. Returns its name, by default a number."""
        if not (hasattr(op, "get_state") and hasattr(op, "set_state")):
            raise TypeError(f"only objects with get_state and set_state have a state: {op!r:.80}")
        if name is None:
            count = sum(other.startswith(_AUTOMATIC) for other in self._objects)
            known = (key for key, other in self._objects.items() if other is op)
            name = next(known, f"{_AUTOMATIC}{count}")
        elif name.startswith(_AUTOMATIC):
            raise ArgumentError(f"names that start with {_AUTOMATIC!r} are given automatically")
        if self.is_loaded and name not in self._states:
            raise KeyError(f"the loaded checkpoint has no {name!r}, only {[*self._states]}")
        self._apply(name, op)
        self._objects[name] = op
        return name

    def _apply(self, name: str, op: Any) -> None:
        if name in self._unapplied:
            state, kind = self._states[name]
            if kind not in (None, type(op).__qualname__):
                raise TypeError(f"the state {name!r} is of a {kind}, not a {type(op).__qualname__}")
            try:
                op.set_state(state)
            except ArgumentError as error:
                raise ArgumentError(f"the checkpoint's {name!r} is refused: {error}") from None
            self._unapplied.discard(name)

    def get_state(self, name: str) -> Any:
        if name not in self._states and name not in self._objects:
            raise KeyError(f"the checkpoint has no {name!r}")
        return self._states.get(name, [None])[0]

    def set_state(self, name: str, value: Any, op_type: type | str | None = None) -> None:
        """Store a state, which ``register`` or ``restore`` then gives to its object."""
        if not isinstance(op_type, type | str | None):
            raise TypeError(f"`op_type` must be a class or its name, but is {op_type!r:.80}")
        if self.is_complete and name not in self._objects:
            raise KeyError(f"the checkpoint is complete, and has no {name!r}")
        self._states[name] = value, op_type.__qualname__ if isinstance(op_type, type) else op_type
        self._unapplied.add(name)

    def _require_objects(self) -> None:
        if names := self._states.keys() - self._objects.keys():
            raise RuntimeError(f"nothing is registered for the states {sorted(names)}")

    def collect(self) -> None:
        """Take the state of every registered object."""
        self._require_objects()
        self._states = {
            n: (op.get_state(), type(op).__qualname__) for n, op in self._objects.items()
        }
        self._unapplied, self.is_complete, self.is_loaded = set(), True, False

    def restore(self) -> None:
        """Give every registered object the state that was loaded or set for it."""
        self._require_objects()
        if self._states and (names := self._objects.keys() - self._states.keys()):
            raise RuntimeError(f"the checkpoint has no state for {sorted(names)}")
        for name, op in self._objects.items():
            self._apply(name, op)

    def serialize(self) -> str:
        """The states, as JSON."""
        if not self._states:
            raise RuntimeError("the checkpoint has no states; call collect() first")
        states = {
            n: {"state": str(state), "type": kind} for n, (state, kind) in self._states.items()
        }
        return json.dumps({"format": _FORMAT, "version": _VERSION, "states": states})

    def deserialize(self, data: str | bytes) -> None:
        """Replace the states with those that ``serialize`` gave."""
        refusal = (
            "this is not a whole checkpoint of torchdali's dynamic mode, and DALI's own cannot be "
            "read"
        )
        parsed = from_json(data, _FORMAT, refusal)
        states = opened(parsed, "checkpoint", _VERSION, {"states": dict}, {})["states"]
        if not has_form([*states.values()], [{"state": str, "type": str | None}]):
            raise ArgumentError("the checkpoint is damaged: one of its states is invalid")
        self._states = {name: (one["state"], one["type"]) for name, one in states.items()}
        self._unapplied, self.is_complete, self.is_loaded = set(states), False, True

    def save(self, filename: str | os.PathLike[str]) -> str:
        """Write the states to a file, and return its path.

        ``{seq}`` in the name, as in "run_{seq:04d}.json", becomes the next free number.
        """
        pattern = os.fspath(filename)
        path = pattern.format(seq=max(_numbered_files(pattern), default=-1) + 1)
        contents = self.serialize().encode()
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, contents)
        return path

    def load(self, filename: str | os.PathLike[str]) -> str:
        """Read the states from a file, and return its path. ``{seq}`` takes the highest number."""
        if not (files := _numbered_files(os.fspath(filename))):
            raise FileNotFoundError(f"no checkpoint is named {os.fspath(filename)!r}")
        path = files[max(files)]
        try:
            self.deserialize(Path(path).read_bytes())
        except ArgumentError as error:
            raise ArgumentError(f"{path}: {error}") from None
        return path
