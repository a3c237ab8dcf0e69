"""`if`, `and`, `or` and `not` on nodes, in graphs and in debug mode."""

import functools
import traceback
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.images import picture
from support.pipelines import arrays, assert_alike, assert_equal, paths
from support.profiles import tune

import torchdali
from torchdali import ArgumentError, OperatorError, fn
from torchdali._engine import executor
from torchdali._kernels import cuda
from torchdali.pipeline import do_not_convert

NUMBERS = [np.array(n, np.int32) for n in range(6)]
IMAGES = [picture(9 + 2 * seed, 20 - seed, seed=seed) for seed in range(6)]


def pipeline(graph, library=torchdali, device="cpu", **settings):
    @library.pipeline_def(enable_conditionals=True, batch_size=6, num_threads=2, device_id=None)
    def define():
        n = library.fn.external_source([NUMBERS], cycle=True)
        images = library.fn.external_source([IMAGES], cycle=True, layout="HWC")
        return graph(library, n, images.gpu() if device == "gpu" else images)

    return define(seed=1, **settings)


def numbers(graph, **settings):
    return [int(n) for n in arrays(pipeline(lambda lib, n, x: graph(n), **settings).run()[0])]


def chain_of_tests(lib, n, x):
    if n == 0:
        x = lib.fn.flip(x)
    elif n % 2:  # Any number is a condition.
        x = lib.fn.hue(x, hue=n * 20.0)
        if n > 2 and not n == 5:  # noqa: SIM201
            x = lib.fn.crop(x, crop=(4, 5))
    elif n == 2 or n > 100:
        x, n = lib.fn.brightness(x, brightness=0.5), n + 10
    return x, n


def constants_and_containers(lib, n, x):
    state, table = SimpleNamespace(value=n), {"a": n}
    if n * 0.3:
        k, both = 1, [n, {"b": n + 1}]
        state.value = n + 20
    else:
        k, both = 2, [n * 2, {"b": n}]
        table["a"] = n + 10
    return k, both[0], both[1]["b"], state.value, table["a"]


def early_exits(lib, n, x):
    for step in range(3):
        if n > step:
            continue
        n = n + 10
    if n > 10:
        return n * 2
    return n + 100


def logic(lib, n, x):
    return not n, n > 0 and n < 3, n > 4 or n < 1, n > 1 and True, False or n > 1


class Sometimes:
    def __init__(self, lib, limit):
        self.__lib, self.limit = lib, limit

    def __call__(self, n, x):
        if n < self.limit:
            x = self.change(x)
        return x

    def change(self, x):
        return self.__lib.fn.contrast(x, contrast=2)


class Twice(Sometimes):
    def __call__(self, n, x):
        if n > 0:
            x = super().__call__(n, x)
        return super().__call__(n, x)


def helpers(lib, n, x):
    def inner(x, limit=2):
        if n < limit:
            x = lib.fn.saturation(x, saturation=0)
        return x

    return Twice(lib, 3)(n, x), functools.partial(inner, limit=4)(x), [inner(x) for _ in "a"][0]  # noqa: RUF015


def only_its_own_samples(lib, n, x):
    if n > 3:  # The others are too small for this window.
        x = lib.fn.crop(x, crop=(17, 5))
    if n > 9:
        x = lib.fn.crop(x, crop=(999, 999))
    return x


GRAPHS = [chain_of_tests, constants_and_containers, early_exits, logic, helpers]
GRAPHS += [only_its_own_samples]


@pytest.mark.parametrize("graph", GRAPHS)
def test_as_in_dali(dali, backend, graph):
    theirs = pipeline(graph, dali).run()
    first = None
    for settings in ({}, {"fuse": False}, {"debug": True}):
        ours = pipeline(graph, device=backend.device, **settings).run()
        first = first or ours
        for got, same, want in zip(ours, first, theirs, strict=True):
            assert got.layout() == want.layout()
            (assert_alike if got.layout() else assert_equal)(arrays(got), arrays(want))
            assert_equal(arrays(got), arrays(same))


class Gate(torch.nn.Module):
    def forward(self, n):
        return n + 1 if n > 2 else n


counter = 0


def with_a_global(n):
    global counter
    counter = n
    if n > 2:
        counter = n + 1
    return counter


def with_a_list(n):
    items = [n, n]
    if n > 2:
        for index in range(2):
            items[index] = n + index
    return items[1]


def with_nested_returns(n):
    if n > 1:
        if n == 2:
            return n
        n = n + 1
    return n


class Slotted:
    __slots__ = ("__value",)
    shared = None

    def __call__(self, n):
        self.__value, rows = 0, [{"a": n}]
        Slotted.shared = 0
        if 2 < n <= 5:
            self.__value, Slotted.shared, rows[-1]["a"] = 3, -4, n + 2
        return rows[0]["a"] + self.__value + Slotted.shared


def with_a_try(n):
    try:
        if n > 2:
            return n + 1
        return n
    except KeyError:
        return None


def with_temporaries(n):
    if n > 2:
        unused, name = n * 0.5, "a"
        n = n + 1
    else:
        unused, name = n, "b"  # noqa: F841
    return n


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize(
    "graph",
    [
        *(
            with_a_global,
            with_a_list,
            with_nested_returns,
            with_temporaries,
            Gate(),
            torch.nn.Sequential(Gate()),
        ),
        *(Slotted(), with_a_try, torchdali.Compose([with_a_list])),
        (lambda n: n, lambda n: (lambda m: m + 1 if m > 2 else m)(n))[1],
        lambda n: next(map(with_a_list, [n])),
    ],
)
def test_more_than_dali_can(graph, debug):
    assert numbers(graph, debug=debug) == [0, 1, 2, 4, 5, 6]


def nothing():
    return
    yield


def test_plain_conditions_stay_lazy():
    def graph(n):
        seen = []
        if seen and seen[0]:
            raise AssertionError
        for step in range(5):
            if step == 2:
                break
            seen.append((step or "zero") if (k := step) < 9 else 1 / 0)
        assert (set(locals()), [*nothing()], 0 < k < 1 < 1 / 0) == (
            {"n", "seen", "step", "k"},
            [],
            False,
        )
        assert (seen, k) == (["zero", 1], 1)
        return n

    assert numbers(graph) == [*range(6)]


def one_sided(n):
    if n > 1:
        result = n
    return result + 1


def leaking(n):
    found = []
    if n > 1:
        found.append(n + 1)
    return found[0]


def into_an_array(n):
    array = np.zeros(1)
    if n > 1:
        array[0] = 1
    return n * array


def breaking(n):
    for _ in range(2):
        if n > 1:
            break
    return n


@pytest.mark.parametrize(
    "graph, error, message",
    [
        (one_sided, ArgumentError, "`result` must be set before the `if`, or in all"),
        (leaking, ArgumentError, "made in a branch of a conditional and is used outside"),
        (into_an_array, ArgumentError, "an item of a ndarray"),
        (breaking, ArgumentError, "cannot use `break`"),
        (lambda n: (n, n) if n else n, ArgumentError, "same structure"),
        (lambda n: n * 1.0 if n else n, OperatorError, "0-D float32 .* and 0-D int32"),
        (lambda n: n if n * np.ones(2) else n + 1, OperatorError, "must be a scalar"),
        (do_not_convert(lambda n: 1 if n else 2), TypeError, "enable_conditionals"),
    ],
)
def test_mistakes(graph, error, message):
    with pytest.raises(error, match=message):
        numbers(graph)


def test_a_permutation_stays_within_its_branch():
    got = numbers(lambda n: fn.permute_batch(n, indices=fn.batch_permutation()) if n > 1 else n)
    assert (got[:2], sorted(got)) == ([0, 1], [*range(6)])


def test_tracebacks_show_the_users_line():
    def graph(n):
        if n > 1:
            n = fn.flip(n, horisontal=1)
        return n

    with pytest.raises(TypeError) as caught:
        numbers(graph)
    frames = [f for f in traceback.extract_tb(caught.tb) if f.name == "graph"]
    assert [(f.filename, f.line) for f in frames] == [(__file__, "n = fn.flip(n, horisontal=1)")]


def test_branches_with_one_kernel_share_a_launch(kernels, monkeypatch):
    def graph(lib, n, x):
        if n < 2:
            x = fn.hue(x, hue=10)
        elif n < 4:
            x = fn.saturation(x, saturation=2)
        else:
            x = fn.color_twist(x, contrast=2)
        return x

    names, launch = [], cuda.launch

    def spy(launches, *rest):
        names.extend(grid[0] for _, grid, _ in launches)
        launch(launches, *rest)

    monkeypatch.setattr(cuda, "launch", spy)
    pipe = pipeline(graph, device=kernels.device, prefetch_queue_depth=1)
    pipe.run()
    assert (paths(pipe)["colour.cuda"], names.count("transform_colours")) == (6, 1)
    assert "copy_bytes" not in names


def test_random_branches_do_not_depend_on_how_batches_are_run(kernels, photo_folder, monkeypatch):
    @torchdali.pipeline_def(enable_conditionals=True, batch_size=2, num_threads=2, seed=4)
    def define():
        files, _ = fn.readers.file(file_root=photo_folder)
        x = fn.resize(fn.decoders.image(files, device=kernels.decoder_device), resize_x=16)
        if fn.random.coin_flip(probability=0.7):
            x = fn.hue(x, hue=fn.random.normal(mean=fn.random.uniform(), stddev=50))
        if fn.random.coin_flip():
            x = fn.equalize(x)
        return fn.flip(x), files.source_info()

    def outputs(pipe):
        return [a for _ in range(6) for output in pipe.run() for a in arrays(output)]

    want = outputs(define(debug=True))
    monkeypatch.setattr(executor, "gains_from_groups", lambda workspace: True)
    tune(monkeypatch, wave_samples=2)
    tune(monkeypatch, group_samples=6)
    pipe = define(prefetch_queue_depth=1)
    assert_equal(outputs(pipe), want)
    assert pipe._scheduler._planned_ahead and not paths(pipe)["wave.retried"]


def test_an_error_after_a_merge_names_the_file(photo_folder):
    @torchdali.pipeline_def(enable_conditionals=True, batch_size=4, num_threads=1)
    def define():
        files, _ = fn.readers.file(file_root=photo_folder)
        x = fn.decoders.image(files)
        if x.shape()[0] % 2:
            x = fn.flip(x)
        return fn.crop(x, crop=(10, 175))

    with pytest.raises(OperatorError, match=r"sample 2 \(class0/02.jpg\)"):
        define().run()


def test_what_branches_add_to_lists_and_dicts_is_merged():
    log = []

    def graph(n):
        terms, more, options = [n], [], {"factor": 1}
        if n < 2:
            terms.append(100)
            more += [n]
            options.update(factor=2)
            log.append("small")
        else:
            terms.extend([200])
            more += [0]
            log.append("large")
        return sum(terms + more) * options["factor"]

    assert numbers(graph) == [200, 204, 202, 203, 204, 205]
    assert log == ["small", "large"]


def test_an_item_that_one_branch_adds_cannot_be_used():
    def graph(n):
        terms = [n]
        if n < 2:
            terms.append(100)
        return sum(terms)

    with pytest.raises(ArgumentError, match="item 1 of a list was removed or made in a branch"):
        numbers(graph)


@pytest.mark.parametrize("make", [np.ones, torch.ones])
def test_a_branch_cannot_change_an_array_in_place(make):
    def graph(n):
        weights = make(1)
        if n < 2:
            weights *= 2
        return n * weights

    with pytest.raises(ArgumentError, match="changes an array in place"):
        numbers(graph)
