"""AutoAugment's lists of operations."""

from collections import Counter
from collections.abc import Sequence

from torchdali._runtime.errors import ArgumentError
from torchdali.auto_aug.core._augmentation import Augmentation

# An augmentation, the probability that it is applied, and its magnitude bin.
Operation = tuple[Augmentation, float, int | None]


class Policy:
    """Each sample goes through one of ``sub_policies``, chosen evenly."""

    def __init__(
        self, name: str, num_magnitude_bins: int, sub_policies: Sequence[Sequence[Operation]]
    ) -> None:
        if not isinstance(num_magnitude_bins, int) or num_magnitude_bins < 1:
            raise ArgumentError(f"`num_magnitude_bins` must be positive: {num_magnitude_bins!r}")
        self.name, self.num_magnitude_bins = name, num_magnitude_bins
        operations = [self._checked(entry) for entries in sub_policies for entry in entries]
        distinct = [*dict.fromkeys(operation[0] for operation in operations)]
        uses = Counter(augmentation.name for augmentation in distinct)
        named = {
            a: a if uses[a.name] == 1 else a.augmentation(name=f"{number}__{a.name}")
            for number, a in enumerate(distinct)
        }
        self.sub_policies = tuple(
            tuple((named[op], chance, index) for op, chance, index in entries)
            for entries in sub_policies
        )

    def _checked(self, operation: Operation) -> Operation:
        is_triple = isinstance(operation, Sequence) and len(operation) == 3
        if not is_triple or not isinstance(operation[0], Augmentation):
            raise ArgumentError(f"expected (augmentation, probability, bin), but got {operation!r}")
        augmentation, probability, index = operation
        if not 0 <= probability <= 1:
            raise ArgumentError(f"the probability of `{augmentation.name}` is {probability}")
        if augmentation.mag_range is not None and index not in range(self.num_magnitude_bins):
            raise ArgumentError(
                f"the bin of `{augmentation.name}` must be a whole number below "
                f"{self.num_magnitude_bins}, but is {index}"
            )
        return operation

    @property
    def augmentations(self) -> dict[str, Augmentation]:
        """All that the policy uses, by name."""
        used = {entry[0].name: entry[0] for entries in self.sub_policies for entry in entries}
        return dict(sorted(used.items()))

    def __repr__(self) -> str:
        entries = [[(a.name, *rest) for a, *rest in entries] for entries in self.sub_policies]
        return f"Policy({self.name!r}, {self.num_magnitude_bins}, {entries})"
