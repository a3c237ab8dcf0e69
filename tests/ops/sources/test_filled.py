"""Constants, filled tensors and shapes against DALI."""

import numpy as np
import pytest
from support.pipelines import assert_parity, build, paths, resolve, run

import torchdali
from examples import IMAGES
from torchdali import fn


def placed(lib, device):
    return {"device": device if lib is torchdali else "cpu"}


@pytest.mark.parametrize(
    "name, arguments",
    [
        ("constant", {"fdata": 1.5}),
        ("constant", {"idata": 1, "shape": []}),
        ("constant", {"idata": [2**40, -1]}),
        ("constant", {"idata": [2**40 + 1], "dtype": "types.INT64", "shape": [2, 1]}),
        ("constant", {"fdata": [1.5, 300], "dtype": "types.INT8", "shape": [1, 2], "layout": "HW"}),
        ("constant", {"fdata": [], "shape": [0]}),
        ("zeros", {}),
        ("ones", {"shape": [2, 3], "dtype": "types.UINT16", "layout": "HW"}),
    ],
    ids=str,
)
def test_without_inputs(dali, device, name, arguments):
    def graph(lib):
        return getattr(lib.fn, name)(**resolve(lib, arguments), **placed(lib, device))

    assert_parity(dali, graph, batch_size=2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("rows", [1, 99])
def test_from_inputs(dali, device, rows):
    def graph(lib, x, fill):
        fn, where = lib.fn, placed(lib, device)
        shape = x.shape(dtype=lib.types.INT32)
        return [
            *(fn.shapes(x), fn.shapes(x, type=lib.types.FLOAT), fn.zeros(shape=shape, **where)),
            *(fn.zeros_like(x), fn.ones_like(x, dtype=lib.types.BOOL)),
            *(fn.full_like(x, 7), fn.full_like(x, fill), fn.full(2.5, **where)),
            *(
                fn.full(fill, shape=shape, layout="ABC", **where),
                fn.full(np.int8([[4]]), shape=[3]),
            ),
        ]

    fills = [np.float32([1.5, 300, -4]), np.float32([9]), np.float32([0.4, 2, 3])]
    images = [image[:rows] for image in IMAGES]
    assert_parity(dali, graph, images, fills, layout="HWC", device=device)


def test_the_input_is_not_computed_for_its_shape():
    def graph(lib, x):
        flipped = fn.flip(x)
        uses = fn.shapes, fn.zeros_like, fn.random.beta, lambda x: fn.full_like(x, 1)
        return [use(flipped) for use in uses]

    pipe = build(torchdali, graph, IMAGES, layout="HWC")
    assert pipe.run()[1].shape() == [image.shape for image in IMAGES]
    assert not any(path.startswith("sample") for path in paths(pipe))


@pytest.mark.parametrize(
    "graph, message",
    [
        (lambda lib: fn.constant(), "either `fdata` or `idata`"),
        (lambda lib: fn.constant(idata=[1, 2], shape=3), "do not fill"),
        (lambda lib: fn.zeros(shape=[2], layout="HW"), "does not fit"),
        (lambda lib: fn.ones(shape=[2**32, 2**32]), "too large"),
        (lambda lib: fn.full([1, 2], shape=[2, 3]), "does not broadcast"),
        (lambda lib: fn.full([1, 2]), "does not broadcast"),
    ],
)
def test_mistakes(graph, message):
    with pytest.raises(RuntimeError, match=message):
        run(graph, batch_size=1)
