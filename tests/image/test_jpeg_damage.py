import numpy as np
from support import mutations

from torchdali._image.decode.jpeg.header import CUDA, HOST, PROGRESSIVE, UNKNOWN, parse_headers
from torchdali._kernels import native
from torchdali._runtime.batch import Batch
from torchdali._runtime.interop import as_tensor


def test_damaged_files_get_the_cpu_verdict(kernels):
    assert 60 < mutations.check(600, kernels.decoder_device) < 540


def test_the_header_parsers_agree(monkeypatch):
    files = Batch.from_samples([as_tensor(file) for file in mutations.mutants(4000, seed=1)])
    in_c = parse_headers(files)
    monkeypatch.setattr(native, "library", lambda: None)
    assert np.array_equal(in_c, parse_headers(files))
    assert set(in_c["kind"]) == {UNKNOWN, HOST, CUDA, PROGRESSIVE}
