"""The scheduler by itself, over a source that only counts."""

import random

import pytest

from torchdali._engine.scheduler import Group, Scheduler, WorkSource
from torchdali._engine.work import Outcome


class Counting(WorkSource):
    """Gives batch numbers, a few at a time. ``mishaps`` are raised when their number is next."""

    executor = None

    def __init__(self, count, depth, mishaps, rng):
        self.count, self.depth, self.mishaps, self.rng = count, depth, mishaps, rng
        self.given, self.delivered = 0, []

    def next(self, is_awaited):
        groups = []
        for _ in range(self.rng.randint(1, 3)):
            mishap = self.mishaps.get(self.given, KeyboardInterrupt)
            if groups and (mishap is ValueError or self.given == self.count):
                break
            if self.given == self.count:
                raise StopIteration
            self.given += 1
            if self.mishaps.pop(self.given - 1, None):
                raise mishap(self.given - 1)
            groups.append(Group(Outcome([self.given - 1]), [self.given - 1]))
        return groups

    def failed(self, error, is_awaited):
        return self.given - 1

    def take_back(self, kept):
        self.given = len(self.delivered) + len(kept)

    def deliver(self, ticket):
        self.delivered.append(ticket)


@pytest.mark.parametrize("depth", [0, 1, 4])
def test_each_batch_comes_once_and_each_error_in_its_turn(depth):
    for seed in range(100):
        rng = random.Random(seed)
        kinds = ValueError, KeyboardInterrupt
        mishaps = {number: rng.choice(kinds) for number in rng.sample(range(20), 6)}
        want = ["failed" if mishaps.get(number) is ValueError else number for number in range(20)]
        source, got = Counting(20, depth, mishaps, rng), []
        scheduler = Scheduler(source)
        while True:
            try:
                scheduler.wait()
                scheduler.refill()
                assert source.given <= len(got) + depth + 3
                got += scheduler.pop().deliver()
            except KeyboardInterrupt:
                assert len(source.delivered) == len(got)
            except ValueError:
                got.append("failed")
            except StopIteration:
                break
        assert got == want and source.delivered == [*range(20)] and not mishaps
