"""Runs one graph in torchdali or in DALI."""

import functools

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
    return +pipe._work_source.workspace.paths


def run(graph, *inputs, **options):
    """The samples of the first output of one run in torchdali."""
    return arrays(build(torchdali, graph, *inputs, **options).run()[0])


def assert_equal(got, want):
    assert len(got) == len(want)
    for index, (a, b) in enumerate(zip(got, want, strict=True)):
        np.testing.assert_array_equal(a, b, strict=True, err_msg=f"sample {index}")


def assert_within(got, want, atol, rtol=0):
    """Each value within `atol`, plus the share `rtol` of its own size."""
    if not (atol or rtol):
        return assert_equal(got, want)
    assert len(got) == len(want)
    for index, (a, b) in enumerate(zip(got, want, strict=True)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype), f"sample {index}"
        a, b = a.astype(float), b.astype(float)
        np.testing.assert_allclose(a, b, rtol=rtol, atol=atol, err_msg=f"sample {index}")


def assert_resampled_alike(got, want, share=0.05):
    """Equal levels, but for that share of them: a sum near a half may round either way.

    A wrong rule of rounding is also within one level, but it changes about half of the values.
    """
    assert_within(got, want, 1)
    differing = sum(np.count_nonzero(a != b) for a, b in zip(got, want, strict=True))
    count = sum(b.size for b in want)
    assert differing <= max(share * count, 2), f"{differing} of {count} values are a level off"


def assert_alike(got, want, atol=1e-5, share=0.05):
    """The same arithmetic in another order: floats to five digits, and levels as above."""
    dtype = want[0].dtype
    if dtype.kind == "f":
        assert_within(got, want, atol, rtol=max(1e-5, float(np.finfo(dtype).eps)))
    elif dtype.kind == "b":
        assert_equal(got, want)
    else:
        assert_resampled_alike(got, want, share)


def alike(**bounds):
    """`assert_alike` with other bounds. Their reason belongs beside the call."""
    return functools.partial(assert_alike, **bounds)


def assert_close(got, want):
    """A few roundings of the type itself, since the same formula can be factored differently."""
    dtype = want[0].dtype
    assert_within(got, want, 0, rtol=4 * float(np.finfo(dtype).eps) if dtype.kind == "f" else 0)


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
