import dataclasses

import pytest
import shim
import torch
from support import images
from support.profiles import tune

from torchdali import Pipeline, fn
from torchdali._engine import executor
from torchdali._runtime import hardware, profile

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


@pytest.mark.parametrize(
    ("groups", "limits", "want"),
    [
        ("0::/\n", {"memory.max": 3 << 20}, 3 << 20),
        ("0::/job/step\n", {"job/memory.max": 5 << 20, "job/step/memory.max": "max"}, 5 << 20),
        ("4:cpu:/b\n3:memory:/a\n", {"memory/a/memory.limit_in_bytes": 7 << 20}, 7 << 20),
        ("3:memory:/outside\n", {"memory/memory.limit_in_bytes": 2**63}, None),
        ("0::/other\n", {"job/memory.max": 1}, None),
    ],
)
def test_a_containers_limit_counts_as_the_hosts_memory(tmp_path, monkeypatch, groups, limits, want):
    for name, text in {"own": groups, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}".rstrip() + "\n")
    monkeypatch.setattr(hardware, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(hardware, "_GROUPS", tmp_path)
    assert hardware.host_bytes() == (want or hardware.physical_bytes())


@pytest.mark.parametrize(
    ("host", "progressive", "want"), [(16, False, 2048), (64, False, 4096), (64, True, 2048)]
)
def test_groups_grow_with_the_hosts_memory_unless_they_keep_much_on_the_gpu(
    tmp_path, monkeypatch, host, progressive, want
):
    chosen = profile.choose(hardware.Hardware("cuda", 79 * GIB, 132, 90, 1 << 17, "", host * GIB))
    (tmp_path / "a.jpg").write_bytes(
        images.encode(images.picture(256, 256), progressive=progressive)
    )
    shim.install(monkeypatch.setattr)
    with Pipeline(2, prefetch_queue_depth=1) as pipe:
        files, _ = fn.readers.file(files=[tmp_path / "a.jpg"])
        pipe.set_outputs(fn.resize(fn.decoders.image(files), size=8))
    pipe.run()
    monkeypatch.setattr(executor, "gains_from_groups", lambda workspace: True)
    tune(monkeypatch, group_factor=chosen.group_factor, kept_bytes=32 << 20)
    batches, waves = pipe._work_source.executor.grouping(256)
    assert 256 * batches * waves == want
