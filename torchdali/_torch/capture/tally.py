"""Counts which samples were captured, and what kept the others back."""

from __future__ import annotations

from collections import Counter

from torchdali._torch.capture.fetch import Cause, Fetch


class Tally:
    """Of one batch, or of many.

    Attributes:
        captured: the samples whose images the engine made, without a JPEG decoded by force.
        formats: how many files of each the workers decoded, since they were no usual JPEGs.
        obstacle: why capture was off, if it was.
    """

    def __init__(self) -> None:
        self.samples = self.captured = 0
        self.forced: Counter[Cause] = Counter()
        self.formats: Counter[str] = Counter()
        self.obstacle = ""

    @classmethod
    def of(cls, fetch: Fetch | None, samples: int, sources: int, patch: str | None) -> Tally:
        """``samples`` is 0 if the dataset makes its own batches."""
        tally = cls()
        if fetch is not None:
            tally.forced, tally.formats = fetch.forced, fetch.formats
            sources += fetch.replayed
        decoded = sum(count for cause, count in tally.forced.items() if cause.decodes)
        tally.samples = samples or max(sources, decoded, 1)
        tally.captured = max(min(tally.samples - decoded, sources), 0)
        if tally.captured == tally.samples:  # Then they were only masks and the like.
            tally.forced = Counter()
        tally.obstacle = (
            f"{patch} has been replaced, and capture would pass it over" if patch else ""
        )
        return tally

    def add(self, other: Tally) -> None:
        self.samples += other.samples
        self.captured += other.captured
        self.obstacle = self.obstacle or other.obstacle
        for own, more in ((self.forced, other.forced), (self.formats, other.formats)):
            if more:
                own.update(more)  # type: ignore[arg-type]

    @property
    def has_decoded(self) -> bool:
        return any(cause.decodes for cause in self.forced)
