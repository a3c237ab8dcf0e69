"""Runs one graph in torchdali or in DALI."""

import numpy as np

import torchdali


def build(library, graph, *inputs, layout=None, device="cpu", batch_size=None, **settings):
    """A pipeline of `graph(library, *nodes)`. The first input gets `layout` and `device`."""
    inputs = [
        [np.frombuffer(s, np.uint8) if isinstance(s, bytes) else s for s in i] for i in inputs
    ]
    defaults = {"num_threads": 2, "device_id": None, "prefetch_queue_depth": 1, "seed": 1}
    pipe = library.Pipeline(batch_size or len(inputs[0]), **defaults | settings)
    with pipe:
        nodes = [
            library.fn.external_source([batch], cycle=True, layout=None if index else layout)
            for index, batch in enumerate(inputs)
        ]
        if device == "gpu":
            nodes[0] = nodes[0].gpu()
        outputs = graph(library, *nodes)
        pipe.set_outputs(*(outputs if isinstance(outputs, list | tuple) else [outputs]))
    return pipe


def arrays(batch):
    batch = batch.as_cpu()
    return [np.array(batch.at(index)) for index in range(len(batch))]


def paths(pipe):
    """How many samples took each code path."""
    return +pipe._scheduler.workspace.paths


def run(graph, *inputs, **options):
    """The samples of the first output of one run in torchdali."""
    return arrays(build(torchdali, graph, *inputs, **options).run()[0])


def assert_equal(got, want):
    assert len(got) == len(want)
    for index, (a, b) in enumerate(zip(got, want, strict=True)):
        np.testing.assert_array_equal(a, b, strict=True, err_msg=f"sample {index}")


def assert_resampled_alike(got, want):
    """Within one level on 99.9% of the values: float sums may round either way."""
    assert [(a.shape, a.dtype) for a in got] == [(b.shape, b.dtype) for b in want]
    errors = np.concatenate(
        [abs(a.astype(float) - b).ravel() for a, b in zip(got, want, strict=True)]
    )
    assert (errors <= 1).mean() >= 0.999, f"off by up to {errors.max()}"


def assert_within(got, want, tolerance):
    """Integers within that many levels, floats within that share of a sample's largest value."""
    assert len(got) == len(want)
    for index, (a, b) in enumerate(zip(got, want, strict=True)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype), f"sample {index}"
        if not tolerance or a.dtype.kind == "b":
            np.testing.assert_array_equal(a, b, err_msg=f"sample {index}")
            continue
        a, b, is_real = a.astype(float), b.astype(float), a.dtype.kind == "f"
        scale = np.abs(b[np.isfinite(b)]).max(initial=0) if is_real else 1
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * scale, err_msg=f"sample {index}")


def assert_alike(got, want):
    """The bound for arithmetic: one level, or 1e-4 of the largest float (1e-3 for float16)."""
    by_type = {np.dtype("f2"): 1e-3, np.dtype("f4"): 1e-4, np.dtype("f8"): 1e-4}
    assert_within(got, want, by_type.get(want[0].dtype, 1))


def assert_close(got, want):
    for a, b in zip(got, want, strict=True):
        # A few roundings of the type itself, since the same formula can be factored differently.
        tolerance = 4 * np.finfo(a.dtype).eps if a.dtype.kind == "f" else 0
        scale = np.abs(b[np.isfinite(b)].astype(float)).max(initial=0)
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * scale, strict=True)


def assert_parity(dali, graph, *inputs, compare=assert_equal, device="cpu", **options):
    """Compare all outputs with DALI's on the CPU. Returns our pipeline."""
    ours = build(torchdali, graph, *inputs, device=device, **options)
    for got, want in zip(ours.run(), build(dali, graph, *inputs, **options).run(), strict=True):
        assert (got.layout(), got.shape()) == (want.layout(), want.shape())
        compare(arrays(got), arrays(want))
    return ours


def resolve(library, arguments):
    """Replace names such as "types.FLOAT" by the library's own constants."""
    return {
        name: getattr(library.types, value[6:]) if str(value).startswith("types.") else value
        for name, value in arguments.items()
    }
