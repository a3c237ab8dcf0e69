import dataclasses

import pytest
import torch

from torchdali._runtime import profile

GIB = 1 << 30


@pytest.mark.parametrize(("memory", "multiprocessors"), [(79, 114), (79, 132), (139, 132)])
def test_an_h100_and_an_h200_get_the_sizes_that_were_measured_on_them(memory, multiprocessors):
    found = dataclasses.asdict(profile.for_gpu(memory * GIB, multiprocessors))
    mebibytes = {"wave": 256, "most_wave": 768, "group_gpu": 128, "wave_gpu": 8 * memory}
    mebibytes |= {"undivided": 384, "most_part": 384, "least_part": 12, "spare": 64}
    assert {name: found[f"{name}_bytes"] / 2**20 for name in mebibytes} == mebibytes


def test_a_small_gpu_gets_smaller_budgets_in_the_same_order():
    small, large = profile.for_gpu(8 * GIB, 24), profile.for_gpu(79 * GIB, 132)
    for name in ("wave", "most_wave", "group_gpu", "wave_gpu", "most_part", "least_part"):
        assert 0 < getattr(small, f"{name}_bytes") <= getattr(large, f"{name}_bytes") // 2
    assert small.least_part_bytes < small.wave_bytes < small.undivided_bytes < small.most_wave_bytes


@pytest.mark.gpu
def test_the_profile_is_read_from_the_gpu():
    memory = torch.cuda.mem_get_info(0)[1]
    assert profile.of(torch.device("cuda", 0)).wave_gpu_bytes >= memory // 129
