"""Finds one sequence of steps of which each image's own steps are a part."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from torchdali._torch.capture.lanes import Signature
from torchdali._torch.capture.steps.common import BARRIERS


def _is_barrier(step: tuple[Any, int, bool]) -> bool:
    return step[0][0] in BARRIERS


def _next_column(rests: list[Signature]) -> tuple[Any, int, bool]:
    """Of the steps that are due, the one that the fewest images will still need afterwards."""
    due = dict.fromkeys(rest[0] for rest in rests if rest and not _is_barrier(rest[0]))
    if not due:
        return rests[0][0]
    later: Counter[Any] = Counter()
    for rest in rests if len(due) > 1 else ():
        end = next((at for at, step in enumerate(rest) if _is_barrier(step)), len(rest))
        later.update({*rest[1:end]} - {*rest[:1]})
    return min(due, key=later.__getitem__)


class Alignment:
    """Any such sequence gives the same pixels. A short one takes fewer passes over them.

    Args:
        signatures: they must all have the same barriers.

    Attributes:
        offsets: for each signature and column, where the step's numbers start among those of the
            image, or -1 if the image sits that column out.
    """

    def __init__(self, signatures: Iterable[Signature]) -> None:
        every = [*dict.fromkeys(signatures)]
        rests, used = [*every], [0] * len(every)
        self.columns: list[tuple[Any, int, bool]] = []
        offsets: list[list[int]] = [[] for _ in every]
        while any(rests):
            self.columns.append(column := _next_column(rests))
            for at, rest in enumerate(rests):
                takes_part = rest[:1] == (column,)
                offsets[at].append(used[at] if takes_part else -1)
                if takes_part:
                    rests[at], used[at] = rest[1:], used[at] + column[1]
        self.offsets = {each: np.array(row, int) for each, row in zip(every, offsets, strict=True)}
