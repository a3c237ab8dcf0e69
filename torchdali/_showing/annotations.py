"""Finds labels and boxes among a batch's outputs."""

import numpy as np

from torchdali._showing.output import Output, on_host

Box = tuple[np.ndarray, int, str]


def _named(label: int, output: Output) -> str:
    classes = output.classes or ()
    return f"{label} {classes[label]}" if 0 <= label < len(classes) else str(label)


def caption(output: Output, index: int) -> str:
    if output.samples[index].ndim > 2:
        return ""
    values = on_host(output.samples[index]).ravel()
    if values.size == 1:
        if not isinstance(value := values.item(), int | float):
            return str(value)
        return f"{value:.4g}" if value % 1 else _named(int(value), output)
    if values.dtype.kind not in "fiu" or (values < 0).any() or not abs(values.sum() - 1) < 0.01:
        return ""
    top = [k for k in np.argsort(-values)[:2] if values[k] > 0.01]
    return " + ".join(_named(k, output) + f" ({values[k]:.0%})" * int(values[k] < 1) for k in top)


def holds_boxes(output: Output) -> bool:
    filled = [sample for sample in output.samples if 0 not in sample.shape]
    if "H" in output.layout or not all(s.ndim < 3 and s.shape[-1:] == (4,) for s in filled):
        return False
    return bool(output.boxes) or any(s.ndim == 2 and on_host(s).dtype.kind == "f" for s in filled)


def boxes_of(output: Output, others: list[Output]) -> list[list[Box]]:
    """Each sample's corners, labels and texts. The labels' output is taken out of ``others``."""
    rows = [on_host(sample).reshape(-1, 4).astype(float) for sample in output.samples]
    counts, labels = [*map(len, rows)], None
    for other in others:
        if [np.prod(sample.shape) for sample in other.samples] == counts:
            values = [on_host(sample).ravel() for sample in other.samples]
            if all(v.dtype.kind in "iuf" and (v % 1 == 0).all() for v in values):
                labels = other
                others.remove(other)
                break
    form = output.boxes.strip("?")
    form = form or ("xyWH" if any((r[:, 2:] < r[:, :2]).any() for r in rows) else "xyXY")
    found: list[list[Box]] = [[] for _ in rows]
    for index, own in enumerate(rows if form != "-" else ()):
        at = dict(zip(form, own.T, strict=True))
        if "c" in at:
            at["x"], at["y"] = at["c"] - at["W"] / 2, at["d"] - at["H"] / 2
        ends = (at["X"], at["Y"]) if "X" in at else (at["x"] + at["W"], at["y"] + at["H"])
        corners = np.column_stack([at["x"], at["y"], *ends])
        numbers = values[index] if labels else np.zeros(len(own))
        keep = (corners[:, 2:] > corners[:, :2]).all(axis=1) & np.isfinite(own).all(axis=1)
        if output.anchors is not None and labels:
            keep &= numbers != 0
        elif np.size(output.anchors) == own.size:
            keep &= ~np.isclose(corners, np.reshape(output.anchors, (-1, 4)), atol=1e-5).all(axis=1)
        for row in np.unique(np.column_stack([corners, numbers])[keep], axis=0):
            found[index].append(
                (row[:4], int(row[4]), _named(int(row[4]), labels) if labels else "")
            )
    return found
