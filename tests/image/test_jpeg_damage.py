import jpeg_references
import numpy as np
from support import mutations

from torchdali._image.decode.jpeg.header import CUDA, HOST, PROGRESSIVE, UNKNOWN, parse_headers
from torchdali._runtime.batch import Batch
from torchdali._runtime.interop import as_tensor


def test_damaged_files_get_the_cpu_verdict(kernels):
    assert 60 < mutations.check(600, kernels.decoder_device) < 540


def test_the_header_parser_agrees_with_its_reference():
    files = [*mutations.mutants(4000, seed=1)]
    in_c = parse_headers(Batch.from_samples([*map(as_tensor, files)]))
    assert np.array_equal(in_c, jpeg_references.parse_headers(files))
    assert set(in_c["kind"]) == {UNKNOWN, HOST, CUDA, PROGRESSIVE}
