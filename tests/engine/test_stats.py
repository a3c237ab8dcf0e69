"""Where the time goes. The slow stages here sleep, and the others have next to nothing to do."""

import time

import numpy as np
import pytest
import torch
from support.images import encode, picture
from support.pipelines import build

import torchdali
from torchdali import fn, pipeline_def


@pytest.mark.parametrize(
    ("slow", "named"),
    [("source", "external sources"), ("function", "fn.python_function"), ("loop", "your own loop")],
)
def test_the_bottleneck_is_named(slow, named):
    def step(kind, seconds=0.03):
        time.sleep(seconds * (kind == slow))
        return np.zeros(1)

    @pipeline_def(batch_size=1, num_threads=1)
    def define():
        values = fn.external_source(lambda: step("source"))
        return fn.python_function(values, function=lambda sample: step("function"))

    pipe = define()
    assert pipe.stats().bottleneck == "No batch has been taken yet."
    pipe.run()
    assert pipe.stats(reset=True).batches == 1
    for _ in range(5):
        step("loop", 0.25)
        pipe.run()
    stats = pipe.stats()
    assert f"bottleneck is {named}" in stats.bottleneck and str(stats).endswith(stats.bottleneck)
    assert stats.batches == 5 and 0 < stats.waited <= stats.seconds
    assert slow == "loop" or stats.stages[named] >= 0.09


def test_decoder_fallbacks_are_counted(kernels):
    pixels = picture(40, 40)
    files = [encode(pixels), encode(pixels, "BMP"), encode(pixels, progressive=True)]
    pipe = build(torchdali, lambda _, x: fn.decoders.image(x, device=kernels.decoder_device), files)
    pipe.run()
    assert pipe.stats().fallbacks == {
        "not suited to the GPU": 1,
        "progressive, in part": 1,
    }
    assert "decoding on the host" in pipe.stats().stages


def test_stages_are_ranges_in_the_profiler(photo_folder):
    @pipeline_def(batch_size=2, num_threads=1)
    def define():
        return fn.resize(fn.decoders.image(fn.readers.file(file_root=photo_folder)[0]), size=8)

    def ranges(**settings):
        activities = [torch.profiler.ProfilerActivity.CPU]
        with torch.profiler.profile(activities=activities, **settings) as profiler:
            define().run()
        return {event.name.removeprefix("torchdali: ") for event in profiler.events()}

    assert {"scheduling", "waiting for a batch"} <= ranges()
    if "profile_all_threads" not in torch.profiler._ExperimentalConfig.__init__.__doc__:
        pytest.skip("this torch's profiler sees only its own thread")
    everywhere = torch.profiler._ExperimentalConfig(profile_all_threads=True)
    stages = {"reading with fn.readers.file", "fn.resize", "computing fused steps"}
    assert stages <= ranges(experimental_config=everywhere)
