"""Assigns boxes to anchors, as SSD's training needs."""

import functools
from collections.abc import Sequence

import numpy as np
import torch

from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._runtime.batch import Batch
from torchdali._runtime.workspace import Workspace

_ANCHORS_PER_BLOCK = 1024


def _kernel(*names: str) -> Kernel:
    entries = tuple(Entry(name, _ANCHORS_PER_BLOCK) for name in names)
    return Kernel("box_encoder.cu", entries).variant(SOURCE="u8", TARGET="u8")


_MATCH = _kernel("claim_anchors", "match_anchors")
_BOXES, _LABELS = _kernel("write_boxes"), _kernel("write_labels")


def _centred(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([0.5 * (boxes[:, :2] + boxes[:, 2:]), boxes[:, 2:] - boxes[:, :2]])


def _last_argmax(values: np.ndarray) -> np.ndarray:
    return values.shape[1] - 1 - values[:, ::-1].argmax(axis=1)


class Encoder:
    """``anchors`` are float32 rows of corners. See ``BoxEncoder`` for the rest."""

    def __init__(
        self,
        anchors: np.ndarray,
        criteria: float,
        gives_offsets: bool,
        scale: float,
        means: Sequence[float],
        stds: Sequence[float],
    ) -> None:
        self._anchors, self._columns, self._centred = anchors, anchors.T.copy(), _centred(anchors)
        self._areas = self._centred[:, 2] * self._centred[:, 3]
        self._job = job = _MATCH.jobs(1)
        job["anchor_count"], job["criteria"], job["scale"] = len(anchors), criteria, scale
        job["gives_offsets"], job["means"], job["stds"] = gives_offsets, means, stds

    def encode(self, boxes: Batch, labels: Batch, workspace: Workspace) -> tuple[Chain, Chain]:
        """Each anchor's box and label, from float32 boxes and int32 labels."""
        jobs, shapes = self._job.repeat(len(boxes)), np.full((len(boxes), 2), 4)
        jobs["boxes"], jobs["labels"] = boxes.addresses, labels.addresses
        jobs["box_count"], shapes[:, 0] = labels.sizes, len(self._anchors)
        claiming, work, flat = jobs.copy(), shapes[:, 0], shapes[:, :1].copy()
        claiming["scratch"] = 4 * jobs["box_count"]
        samples = functools.cache(Batch.samples)

        def write_boxes(index: int, matches: torch.Tensor) -> torch.Tensor:
            own = samples(boxes)[index].cpu().numpy().reshape(-1, 4)
            return torch.from_numpy(self._boxes(own, matches.cpu().numpy()))

        def write_labels(index: int, matches: torch.Tensor) -> torch.Tensor:
            own = np.append(samples(labels)[index].cpu().numpy(), np.int32(0))
            return torch.from_numpy(own.take(matches.cpu().numpy()))

        matching = Chain.of(boxes, workspace).then(
            _MATCH,
            claiming,
            lambda _, own: torch.from_numpy(self._match(own.cpu().numpy().reshape(-1, 4))),
            shapes=flat,
            dtype=torch.int32,
            layout="",
            table=self._anchors,
        )
        matches = Chain.of(matching.compute(), workspace)
        encoded = matches.then(
            _BOXES,
            jobs,
            write_boxes,
            shapes=shapes,
            dtype=torch.float32,
            work=work,
            table=self._anchors,
            keep=boxes,
        )
        return encoded, matches.then(_LABELS, jobs, write_labels, keep=labels)

    def _match(self, boxes: np.ndarray) -> np.ndarray:
        matches = np.full(len(self._anchors), -1, np.int32)
        if not len(boxes):
            return matches
        # NumPy's minimum and maximum are several times faster on two rows than on a row and a
        # number, so each box is spread over a row.
        own, anchors = boxes.T[:, :, None], self._columns[:, None]
        zeros = np.zeros_like(self._areas)
        starts, extents = own.repeat(len(zeros), axis=2).reshape(2, 2, len(boxes), -1)
        with np.errstate(all="ignore"):
            np.minimum(extents, anchors[2:], out=extents)
            extents -= np.maximum(starts, anchors[:2], out=starts)
            shared, scores = np.maximum(extents, zeros, out=extents)
            shared *= scores
            np.add((own[2] - own[0]) * (own[3] - own[1]), self._areas, out=scores)
            scores -= shared
            np.fmax(np.divide(shared, scores, out=scores), zeros, out=scores)
        scores[np.arange(len(boxes)), _last_argmax(scores)] = 2
        matched = np.flatnonzero(scores.max(axis=0) > self._job["criteria"])
        matches[matched] = _last_argmax(scores[:, matched].T)
        return matches

    def _boxes(self, boxes: np.ndarray, matches: np.ndarray) -> np.ndarray:
        job, matched = self._job[0], np.flatnonzero(matches >= 0)
        result = np.zeros_like(self._centred) if job["gives_offsets"] else self._centred.copy()
        with np.errstate(all="ignore"):
            own = _centred(boxes)[matches[matched]]
            if job["gives_offsets"]:
                own, anchors = own * job["scale"], self._centred[matched] * job["scale"]
                own[:, :2] = (own[:, :2] - anchors[:, :2]) / anchors[:, 2:]
                own[:, 2:] = np.log(own[:, 2:] / anchors[:, 2:])
                own = (own - job["means"]) / job["stds"]
        result[matched] = own
        return result
