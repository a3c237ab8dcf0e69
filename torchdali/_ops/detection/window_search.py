"""Draws crop windows until one suits a sample's boxes.

Arrays have the axes (x, y, z) first. An attempt's numbers depend only on the sample's key and the
attempt's number, so many are tried at once and the first that fits is taken.
"""

import functools
from dataclasses import dataclass

import numpy as np

from torchdali._runtime.batch import indices_of, starts_of
from torchdali._runtime.concurrency.shared import Shared
from torchdali._runtime.errors import SampleError, require

NO_CROP = -1.0
# After that many attempts samples go on one by one, so that a hopeless one is soon found.
_ATTEMPTS_TOGETHER = 1 << 12
_MOST_ATTEMPTS = 1 << 23
# Pairs of a box and a window to judge at once: the least that is worth NumPy's overhead, and most.
_FEW_PAIRS, _MANY_PAIRS = 1 << 12, 1 << 16
# The first three streams of random numbers are for the axes.
_CHOICE_STREAM, _STREAMS = 3, 4
# In DALI one number decides both the x anchor and the order of the axes. These orders, for rising
# anchors, give its distribution. With two axes the order makes no difference.
_AXIS_ORDERS = {
    2: np.array([[0, 1]]).T,
    3: np.array([[2, 0, 1], [1, 2, 0], [1, 0, 2], [2, 1, 0], [0, 2, 1], [0, 1, 2]]).T,
}
_AXIS_PAIRS = {2: [(0, 1)], 3: [(0, 1), (0, 2), (1, 2)]}
_ADVICE = "relax `thresholds` or `scaling`, or give `total_num_attempts` to take the best window"


def _fractions(keys: np.ndarray, counters: np.ndarray) -> np.ndarray:
    """SplitMix64. Two numbers in [0, 1) for each key and counter, along a new first axis."""
    bits = keys[:, None] + counters.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    halves = np.moveaxis((bits.view(np.uint32) >> 8).view(np.int32).reshape(*bits.shape, 2), -1, 0)
    return np.multiply(halves, np.float32(2**-24), dtype=np.float32, order="C")


def _volumes(extents: np.ndarray) -> np.ndarray:
    return extents[0] * extents[1] * extents[2] if len(extents) > 2 else extents[0] * extents[1]


def _shared(boxes: np.ndarray, windows: np.ndarray) -> np.ndarray:
    extents = np.minimum(boxes[1], windows[1])
    extents -= np.maximum(boxes[0], windows[0])
    return _volumes(np.maximum(extents, 0, out=extents))


@dataclass
class Windows:
    """
    Attributes:
        anchors, extents: in pixels if the crop's shape is fixed, else in fractions.
        corners: the low and the high one, in fractions.
        are_whole: the samples that are not cropped.
        scores: of the windows, by the measure that thresholds apply to.
    """

    anchors: np.ndarray
    extents: np.ndarray
    corners: np.ndarray
    are_whole: np.ndarray
    are_found: np.ndarray
    scores: np.ndarray


@dataclass
class WindowSearch(Shared):
    """See ``RandomBBoxCrop`` for the rules.

    Attributes:
        boxes: the low and the high corner of the boxes of all samples.
        counts: how many boxes each sample has.
        thresholds: to choose from, in rising order. NO_CROP stands for keeping the whole image.
        ratios: the least and greatest aspect ratio of each pair of axes.
        crops_without_boxes: whether any window suits a sample that has no boxes.
    """

    boxes: np.ndarray
    counts: np.ndarray
    thresholds: np.ndarray
    scaling: tuple[float, ...]
    ratios: np.ndarray
    attempts_per_threshold: int
    total_attempts: int | None = None
    measures_iou: bool = True
    needs_all_boxes: bool = True
    prune_threshold: float | None = None
    input_shapes: np.ndarray | None = None
    crop_shapes: np.ndarray | None = None
    crops_without_boxes: bool = True

    def find(self, fractions: np.ndarray) -> Windows:
        """``fractions`` has a number in [0, 1) for each sample."""
        keys, count = (fractions * 2**53).astype(np.uint64), len(self.counts)
        corners = np.zeros((2, self.boxes.shape[1], count), np.float32)
        corners[1] = 1
        no = np.zeros(count, bool)
        (anchors, extents), scores = corners.copy(), np.full(count, -1, np.float32)
        windows = Windows(anchors, extents, corners, no, no.copy(), scores)
        hopeless = f"the boxes are too small or too unequal for any of the thresholds; {_ADVICE}"
        require(self._choices > 0, lambda i: hopeless)
        limit, step = _MOST_ATTEMPTS, self.attempts_per_threshold
        if self.total_attempts is not None:
            limit = -(-self.total_attempts // step) * step
        together = min(limit, _ATTEMPTS_TOGETHER)
        self._search(windows, keys, np.arange(count), 0, together)
        for row in np.flatnonzero(~windows.are_found) if limit > together else ():
            self._search(windows, keys, np.array([row]), together, limit)
            if self.total_attempts is None and not windows.are_found[row]:
                reason = f"none of {limit} windows met the conditions; {_ADVICE}"
                raise SampleError(int(row), reason)
        return windows

    def keeps(self, boxes: np.ndarray, windows: np.ndarray) -> np.ndarray:
        """Whether each box survives its window."""
        if self.prune_threshold is None:
            centres = (boxes[0] + boxes[1]) * 0.5
            return ((windows[0] <= centres) & (centres < windows[1])).all(axis=0)
        shared = _shared(boxes, windows)
        return (shared > 0) & (shared >= self.prune_threshold * _volumes(boxes[1] - boxes[0]))

    @functools.cached_property
    def _choices(self) -> np.ndarray:
        """How many of the thresholds each sample draws from.

        In a search without end, one that is out of reach only leads to another draw. Leaving it
        out changes no probability, and for images with small objects saves most of the work.
        """
        reach, filled = np.ones(len(self.counts)), np.flatnonzero(self.counts)
        if self.total_attempts is None and self.measures_iou and len(filled):
            sizes = abs(_volumes(self.boxes[1] - self.boxes[0])).astype(np.float64) + 1e-12
            firsts = starts_of(self.counts)[filled]
            least = most = np.maximum.reduceat(sizes, firsts)
            if self.needs_all_boxes:
                least = np.minimum.reduceat(sizes, firsts)
            # An IoU is at most the ratio of the two sizes, and one window must do for all boxes.
            reach[filled] = np.sqrt(least / most)
            if self.crop_shapes is None and self.scaling[0] and not self._has_exact_ratios:
                smallest_window = self.scaling[0] ** self.boxes.shape[1]
                reach[filled] = np.minimum(reach[filled], least / smallest_window)
        return self.thresholds.searchsorted(reach * 1.001, "right")

    @property
    def _has_exact_ratios(self) -> bool:
        return bool((self.ratios[:, 0] == self.ratios[:, 1]).any())

    def _search(
        self, windows: Windows, keys: np.ndarray, rows: np.ndarray, first: int, end: int
    ) -> None:
        while len(rows) and first < end:
            size = int(self.counts[rows].sum()) + len(rows)
            count = max(min(max(first, 4, _FEW_PAIRS // size), _MANY_PAIRS // size, end - first), 1)
            with np.errstate(all="ignore"):
                self._try(windows, keys[rows], rows, np.arange(first, first + count))
            rows, first = rows[~windows.are_found[rows]], first + count

    def _try(
        self, windows: Windows, keys: np.ndarray, rows: np.ndarray, attempts: np.ndarray
    ) -> None:
        turns = attempts // self.attempts_per_threshold
        counters = np.arange(turns[0], turns[-1] + 1) * _STREAMS + _CHOICE_STREAM
        choices = (_fractions(keys, counters)[0] * self._choices[rows, None]).astype(np.intp)
        thresholds = self.thresholds[choices][:, turns - turns[0]]
        anchors, extents, corners, are_shaped = self._propose(keys, rows, attempts)
        scores, suit = self._judge(rows, corners, thresholds)
        are_whole = thresholds == NO_CROP
        suit = (suit & are_shaped) | are_whole
        ranks = np.where(suit, np.float32(np.inf), np.where(are_shaped, scores, np.float32(-1)))
        best = ranks.argmax(axis=1)
        better = np.flatnonzero(ranks[np.arange(len(rows)), best] > windows.scores[rows])
        best, rows = best[better], rows[better]
        windows.scores[rows], windows.are_found[rows] = ranks[better, best], suit[better, best]
        windows.are_whole[rows] = whole = are_whole[better, best]
        windows.anchors[:, rows] = np.where(whole, 0, anchors[:, better, best])
        windows.extents[:, rows] = np.where(whole, 1, extents[:, better, best])
        windows.corners[..., rows] = np.where(whole, [[[0]], [[1]]], corners[:, :, better, best])

    def _propose(
        self, keys: np.ndarray, rows: np.ndarray, attempts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Anchors, extents and corners, and whether the aspect ratios are allowed."""
        axes = np.arange(self.boxes.shape[1])[:, None, None]
        sizes, places = _fractions(keys, attempts * _STREAMS + axes)
        images = np.float32(1) if self.input_shapes is None else self.input_shapes[:, rows, None]
        are_shaped = np.ones(sizes.shape[1:], bool)
        if self.crop_shapes is not None:
            extents = np.broadcast_to(self.crop_shapes[:, rows, None], sizes.shape)
            room = images - extents
            anchors = np.minimum(np.floor(places * (abs(room) + 1)), abs(room))
            anchors = anchors + np.minimum(room, 0)
            return anchors, extents, np.stack([anchors, anchors + extents]) / images, are_shaped
        low, high = self.scaling
        extents = (sizes * (high - low) + low) * images
        if self._has_exact_ratios:
            extents = self._with_exact_ratios(extents, places[0])
        for (a, b), (least, most) in zip(_AXIS_PAIRS[len(sizes)], self.ratios, strict=True):
            ratios = extents[a] / extents[b]
            are_shaped &= (ratios >= least * (1 - 1e-6)) & (ratios <= most * (1 + 1e-6))
        extents /= images
        anchors = places * (1 - extents)
        return anchors, extents, np.stack([anchors, anchors + extents]), are_shaped

    def _with_exact_ratios(self, extents: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """A ratio without a range would never be drawn, so it is imposed.

        In a random order of the axes, later ones follow earlier ones. The longest side is kept.
        """
        rank, longest = len(extents), extents.max(axis=0)
        exact = np.full((rank, rank), np.nan, np.float32)
        for (a, b), (least, most) in zip(_AXIS_PAIRS[rank], self.ratios, strict=True):
            if least == most:
                exact[a, b], exact[b, a] = least, 1 / least
        orders = _AXIS_ORDERS[rank]
        order = orders[:, (draws * orders.shape[1]).astype(np.intp)]
        sides = np.take_along_axis(extents, order, axis=0)
        for a, b in _AXIS_PAIRS[rank]:
            factors = exact[order[b], order[a]]
            sides[b] = np.where(np.isnan(factors), sides[b], sides[a] * factors)
        np.put_along_axis(extents, order, sides / sides.max(axis=0) * longest, axis=0)
        return extents

    def _judge(
        self, rows: np.ndarray, corners: np.ndarray, thresholds: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each window's score, and whether it reaches its threshold and keeps a box."""
        scores = np.zeros(thresholds.shape, np.float32)
        suit = np.full(thresholds.shape, self.crops_without_boxes)
        filled = np.flatnonzero(self.counts[rows])
        if not len(filled):
            return scores, suit
        counts, starts = self.counts[rows[filled]], starts_of(self.counts)[rows[filled]]
        boxes = self.boxes[:, :, indices_of(starts, counts), None]
        windows = corners.take(filled.repeat(counts), axis=2)
        shared, whole = _shared(boxes, windows), _volumes(boxes[1] - boxes[0])
        if self.measures_iou:
            whole = whole + _volumes(windows[1] - windows[0]) - shared
        each = np.fmax(shared / whole, 0)  # A box without area scores 0.
        firsts = starts_of(counts)
        scores[filled] = (np.minimum if self.needs_all_boxes else np.maximum).reduceat(each, firsts)
        keep_some = np.logical_or.reduceat(self.keeps(boxes, windows), firsts)
        suit[filled] = keep_some & (scores[filled] >= thresholds[filled])
        return scores, suit
