"""Training targets for detectors with anchors."""

import functools

import numpy as np
import torch

from torchdali._graph.arguments import Floats, Fraction, as_tuple
from torchdali._graph.call import Call
from torchdali._graph.operator import Operator
from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._ops.detection.base import count_boxes, require_labels
from torchdali._runtime.batch import Batch
from torchdali._runtime.dtypes import type_name

_ANCHORS_PER_BLOCK = 1024


def _kernel(*names: str) -> Kernel:
    entries = tuple(Entry(name, _ANCHORS_PER_BLOCK) for name in names)
    return Kernel("box_encoder.cu", entries).variant(SOURCE="u8", TARGET="u8")


_MATCH = _kernel("claim_anchors", "match_anchors")
_BOXES, _LABELS = _kernel("write_boxes"), _kernel("write_labels")


def _centred(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([0.5 * (boxes[:, :2] + boxes[:, 2:]), boxes[:, 2:] - boxes[:, :2]])


def _areas(columns: np.ndarray) -> np.ndarray:
    return (columns[2] - columns[0]) * (columns[3] - columns[1])


def _last_argmax(values: np.ndarray) -> np.ndarray:
    return values.shape[1] - 1 - values[:, ::-1].argmax(axis=1)


class BoxEncoder(Operator, path="BoxEncoder"):
    """Gives each anchor a box, as [centre x, centre y, width, height], and an int32 label.

    Each box goes to its best anchor, and each other anchor takes its best box if their IoU is
    above ``criteria``. The rest get label 0 and their own place, or zeros with ``offset``.

    Args:
        anchors: one flat list of [left, top, right, bottom], which is the boxes' form too.
        offset: give the shift of the centre in units of the anchor's extents, and the logarithm
            of the ratio of the extents; each less its value in ``means``, over that in ``stds``.
        scale: multiplies boxes and anchors before offsets are taken.
    """

    anchors: Floats
    criteria: Fraction = 0.5
    offset: bool = False
    scale: float = 1.0
    means: Floats = (0.0, 0.0, 0.0, 0.0)
    stds: Floats = (1.0, 1.0, 1.0, 1.0)

    inputs = ("boxes", "labels")
    samplewise = True
    sample_rank = 2
    outputs = ("boxes", "labels")

    def check(self) -> None:
        if not (count := len(as_tuple(self.anchors))) or count % 4:
            raise ValueError(f"`anchors` needs four values for each anchor, but has {count}")
        for name in ("means", "stds"):
            if len(as_tuple(getattr(self, name))) not in (1, 4):
                raise ValueError(f"`{name}` needs four values, but is {getattr(self, name)}")
        if not all(as_tuple(self.stds)):
            raise ValueError("`stds` must not contain 0")

    @functools.cached_property
    def _anchors(self) -> np.ndarray:
        return np.array(self.anchors, np.float32).reshape(-1, 4)

    @functools.cached_property
    def _anchor_columns(self) -> np.ndarray:
        return self._anchors.T.copy()

    @functools.cached_property
    def _centred_anchors(self) -> np.ndarray:
        return _centred(self._anchors)

    def run(self, call: Call, boxes: Batch, labels: Batch) -> tuple[Chain, Chain]:
        counts = count_boxes(boxes)
        require_labels(labels.sizes, counts)
        if labels.dtype.is_floating_point:
            raise TypeError(f"labels must be integers, but are {type_name(labels.dtype)}")
        labels = labels.with_data(labels.data.to(torch.int32))
        jobs, shapes = _MATCH.jobs(len(boxes)), np.full((len(boxes), 2), 4)
        jobs["anchor_count"] = shapes[:, 0] = len(self._anchors)
        jobs["criteria"], jobs["gives_offsets"] = self.criteria, self.offset
        jobs["scale"], jobs["means"], jobs["stds"] = self.scale, self.means, self.stds
        jobs["boxes"], jobs["labels"], jobs["box_count"] = boxes.addresses, labels.addresses, counts
        claiming = jobs.copy()
        claiming["scratch"] = 4 * counts
        samples = functools.cache(Batch.samples)

        def match(index: int, own: torch.Tensor) -> torch.Tensor:
            return torch.from_numpy(self._match(own.cpu().numpy().reshape(-1, 4)))

        def write_boxes(index: int, matches: torch.Tensor) -> torch.Tensor:
            own = samples(boxes)[index].cpu().numpy().reshape(-1, 4)
            return torch.from_numpy(self._boxes(jobs[index], own, matches.cpu().numpy()))

        def write_labels(index: int, matches: torch.Tensor) -> torch.Tensor:
            own = np.append(samples(labels)[index].cpu().numpy(), np.int32(0))
            return torch.from_numpy(own.take(matches.cpu().numpy()))

        flat, table = shapes[:, :1].copy(), self._anchors
        matching = Chain.of(boxes, call.workspace).then(
            _MATCH, claiming, match, shapes=flat, dtype=torch.int32, layout="", table=table
        )
        matches = Chain.of(matching.compute(), call.workspace)
        encoded = matches.then(
            _BOXES,
            jobs,
            write_boxes,
            shapes=shapes,
            dtype=torch.float32,
            work=shapes[:, 0],
            table=table,
            keep=boxes,
        )
        return encoded, matches.then(_LABELS, jobs, write_labels, keep=labels)

    def _match(self, boxes: np.ndarray) -> np.ndarray:
        matches = np.full(len(self._anchors), -1, np.int32)
        if not len(boxes):
            return matches
        # NumPy's minimum and maximum are several times faster on two rows than on a row and a
        # number, so each box is spread over a row.
        own, anchors = boxes.T[:, :, None], self._anchor_columns[:, None]
        zeros = np.zeros(len(matches), np.float32)
        starts, extents = own.repeat(len(zeros), axis=2).reshape(2, 2, len(boxes), -1)
        with np.errstate(all="ignore"):
            np.minimum(extents, anchors[2:], out=extents)
            extents -= np.maximum(starts, anchors[:2], out=starts)
            shared, scores = np.maximum(extents, zeros, out=extents)
            shared *= scores
            np.add(_areas(own), _areas(anchors), out=scores)
            scores -= shared
            np.fmax(np.divide(shared, scores, out=scores), zeros, out=scores)
        scores[np.arange(len(boxes)), _last_argmax(scores)] = 2
        matched = np.flatnonzero(scores.max(axis=0) > np.float32(self.criteria))
        matches[matched] = _last_argmax(scores[:, matched].T)
        return matches

    def _boxes(self, job: np.void, boxes: np.ndarray, matches: np.ndarray) -> np.ndarray:
        centred, matched = self._centred_anchors, np.flatnonzero(matches >= 0)
        result = np.zeros_like(centred) if self.offset else centred.copy()
        with np.errstate(all="ignore"):
            own = _centred(boxes)[matches[matched]]
            if self.offset:
                own, anchors = own * job["scale"], centred[matched] * job["scale"]
                own[:, :2] = (own[:, :2] - anchors[:, :2]) / anchors[:, 2:]
                own[:, 2:] = np.log(own[:, 2:] / anchors[:, 2:])
                own = (own - job["means"]) / job["stds"]
        result[matched] = own
        return result
