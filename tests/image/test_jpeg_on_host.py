"""The helper's JPEG decoder gives Pillow's pixels, or leaves the file to Pillow."""

import io
import itertools

import numpy as np
import pytest
import torch
from PIL import Image
from support import images, jpeg_writer
from support.host_jpeg import check_mutants, decoded
from support.pipelines import assert_equal, run

SAMPLINGS = [
    [(1, 1)],
    [(2, 2)],
    *([luma, (1, 1), (1, 1)] for luma in [(1, 1), (2, 1), (2, 2), (1, 2)]),
    [(2, 2), (1, 2), (1, 2)],
    [(1, 2)] * 3,
]
pytestmark = pytest.mark.skipif(
    not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="needs AVX2"
)


@pytest.mark.parametrize("sampling", SAMPLINGS, ids=str)
def test_sizes_and_restarts(sampling):
    cases = itertools.product([1, 2, 17, 49], [5, 6, 16, 51], [0, 1, 7])
    for seed, (height, width, interval) in enumerate(cases):
        file = jpeg_writer.write(height, width, sampling, restart_interval=interval, seed=seed)
        assert decoded(file)


@pytest.mark.parametrize("style", ["random", "long", "flat"])
@pytest.mark.parametrize("table_ids", [(0, 0, 0), (3, 1, 2), (0, 1, 0)])
def test_any_tables(style, table_ids):
    settings = {"style": style, "table_ids": table_ids, "amplitude": 12}
    assert decoded(jpeg_writer.write(40, 56, SAMPLINGS[4], density=1, **settings))
    assert decoded(jpeg_writer.write(40, 56, density=0.03, wide_quant=True, **settings))


def test_photographs():
    assert all(decoded(path.read_bytes()) for path in images.shared_files("imagenet/*")[:20])


def test_the_conformance_suite():
    suite = images.shared_files("jpegsuite/*/*.jpg")
    assert sum(decoded(path.read_bytes()) for path in suite) > 40


def test_a_pipeline_uses_it(monkeypatch):
    file = images.encode(images.picture(40, 56))
    want = np.array(Image.open(io.BytesIO(file)))
    monkeypatch.delattr("torchdali._image.decode.pillow.plugins.decode_rows")
    monkeypatch.delattr(Image, "open")
    assert_equal(run(lambda lib, x: lib.fn.decoders.image(x), [file]), [want])


def test_damaged_files():
    assert 100 < check_mutants(1500) < 1500
