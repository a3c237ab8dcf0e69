import json
import random
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from support.cases import EXAMPLES, Case
from support.iterators import counting
from support.pipelines import arrays, assert_equal, build, paths

import torchdali
from torchdali import ArgumentError, OperatorError, Pipeline, fn, pipeline_def, tfrecord, types
from torchdali._engine.saving.values import decode, encode
from torchdali.auto_aug import auto_augment, rand_augment

STORED = Path(__file__).parent.parent / "fixtures/serialized-pipeline-1.json"


def assert_same_batches(first, second, count=1):
    for _ in range(count):
        for got, want in zip(first.run(), second.run(), strict=True):
            assert got.layout() == want.layout()
            assert_equal(arrays(got), arrays(want))


def test_every_operator_comes_back(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # `dump_image` writes files.
    for name, example in EXAMPLES.items():
        pipe = Case(name).pipeline()
        if any(map(callable, example.arguments.values())):
            with pytest.raises(ArgumentError, match="cannot be serialised"):
                pipe.serialize()
        else:
            assert_same_batches(Pipeline.deserialize(pipe.serialize()), pipe)


@pytest.mark.parametrize("augment", [auto_augment.auto_augment, rand_augment.rand_augment])
def test_a_training_recipe_comes_back_fused_and_takes_its_checkpoints(photo_folder, augment):
    @pipeline_def(batch_size=4, num_threads=1, seed=3, enable_conditionals=True)
    def recipe():
        files, labels = fn.readers.file(file_root=photo_folder, random_shuffle=True, name="r")
        images = fn.random_resized_crop(fn.decoders.image(files), size=16)
        return augment(images, *[2, 9] * (augment is rand_augment.rand_augment)), labels

    pipe = recipe()
    copy = Pipeline.deserialize(pipe.serialize())
    assert_same_batches(copy, pipe, 4)
    assert paths(copy)["sample.native"] and copy.epoch_size("r") == 12
    assert_same_batches(Pipeline.deserialize(pipe.serialize(), checkpoint=pipe.checkpoint()), pipe)


@pipeline_def(batch_size=4, num_threads=1, seed=7, enable_conditionals=True, output_dtype=np.uint8)
def with_every_kind_of_argument():
    images = fn.external_source(name="images", layout="HWC", dtype=types.UINT8)
    fn.external_source(name="unused")
    images = fn.hue(images, hue=fn.random.uniform(range=(0, 90)), image_type=types.BGR)
    if fn.random.coin_flip():
        images = fn.warp_affine(images, matrix=np.array([[1, 0, 1], [0, 1, 0.5]]), fill_value=9)
        if fn.random.coin_flip():
            images = rand_augment.rand_augment(images, 3, 9)
    else:
        images = images * types.Constant(2).uint8() + types.Constant(torch.ones(3).byte())
    images = fn.resize(images, size=(4, 5), interp_type=types.INTERP_CUBIC)
    row = fn.random.uniform(range=(0, 3), dtype=types.INT32)
    return images[row, ::-1, ..., torchdali.newaxis], types.Constant(np.uint8(3), shape=2)


def test_what_an_earlier_release_stored_still_loads():
    pipes = Pipeline.deserialize(filename=STORED), with_every_kind_of_argument()
    pipes += (Pipeline.deserialize(pipes[1].serialize().decode()),)
    for images in np.random.default_rng(0).integers(256, size=(4, 4, 6, 7, 3), dtype=np.uint8):
        stored, want, copy = (pipe.run(images=images, unused=images) for pipe in pipes)
        for got in stored, copy:
            assert_equal([*map(np.array, map(arrays, got))], [*map(np.array, map(arrays, want))])


def test_features_come_back():
    features = {"a": tfrecord.FixedLenFeature([2], tfrecord.int64, [1, 2])}
    features["b"] = tfrecord.VarLenFeature(tfrecord.float32, 0)
    assert repr(decode(json.loads(json.dumps(encode(features))))) == repr(features)


def test_settings_are_as_in_dali(dali, tmp_path):
    def play(lib):
        stored = counting(5, 3, lib).serialize(filename=(path := str(tmp_path / "graph")))
        pipes = [lib.Pipeline.deserialize(stored), lib.Pipeline(3, 1, None)]
        pipes[1].deserialize_and_build(stored)
        pipes.append(lib.Pipeline.deserialize(filename=path, batch_size=2, num_threads=2, seed=9))
        settings = [(p.max_batch_size, p.num_threads, p.seed, p.device_id) for p in pipes[::2]]
        return settings, [pipe.run()[0].as_array().tolist() for pipe in pipes * 2]

    assert play(torchdali) == play(dali)


def test_a_graph_from_a_function_and_settings_from_the_stored_one():
    stored = Pipeline(2, seed=4).serialize(lambda: fn.random.uniform())
    (pipe := Pipeline()).deserialize_and_build(stored)
    assert_same_batches(pipe, Pipeline.deserialize(stored, batch_size=-1, seed=None))
    with pytest.raises(ArgumentError, match="already has a graph"):
        pipe.deserialize_and_build(stored)


@pytest.mark.parametrize(
    "graph, message",
    [
        (lambda _: fn.external_source(lambda: [1]), "`source` holds a Python object"),
        (lambda _: fn.python_function(function=list), "`function` holds a Python object"),
        (lambda _: fn.readers.file(files=["s3://me:hush@b/a.jpg"]), "may be a secret"),
        (lambda _: fn.io.file.read(np.array([*b"s3://me:hush@b/a"], np.uint8)), "may be a secret"),
    ],
)
def test_code_and_secrets_are_not_stored(graph, message):
    with pytest.raises(ArgumentError, match=message) as caught:
        build(torchdali, graph, batch_size=1).serialize()
    assert "hush" not in str(caught.value)


def test_other_files_are_refused_by_name(dali, tmp_path):
    def edited(old, new):
        return new.join(flips.rsplit(old, 1))

    ours = counting(2, 1).serialize()
    flips = Pipeline(1).serialize(lambda: fn.flip(fn.external_source(name="images")))
    for contents, message in [
        (counting(2, 1, dali).serialize(), "DALI's own cannot be read"),
        (counting(2, 1).checkpoint(), "is not the whole JSON"),
        (ours[:-9], "is not the whole JSON"),
        (ours.replace(b'"version": 1', b'"version": 2'), "has version 2"),
        (ours.replace(b"readers.File", b"os.system"), "is damaged"),
        (ours.replace(b'"fuse"', b'"fused"'), "is damaged"),
        (ours.replace(b'"raise"', b'"skipp"'), "`on_error`"),
        (ours.replace(b"[]}", b"[],}"), "line 1 column"),
        (ours.replace(b'"fuse"', b'"seed": 5, "fuse"'), "'seed' comes more than once"),
        (ours.replace(b'"nodes"', b'"seed": 5, "nodes"'), "no field 'seed'"),
        (edited(b'"constants": {', b'"constants": {"device": "gpu"'), "two devices"),
        (edited(b'"branch": null', b'"branch": [0, 0]'), "does not start a branch"),
        (edited(b'"arguments": {', b'"arguments": {"vertical": [-1, 0]'), "node -1"),
    ]:
        (path := tmp_path / "model.dali").write_bytes(contents)
        with pytest.raises(ArgumentError, match=rf"model\.dali.*{message}"):
            Pipeline.deserialize(filename=path)


def test_damage_gives_a_pipeline_or_our_error():
    dice, text, refused = random.Random(0), STORED.read_text(), 0
    tokens = [*re.finditer(r'"[^"]*"|\d+|null', text)]
    for token in dice.sample(tokens, 150):
        other = dice.choice(["null", "-1", "99", "[]", "{}", '"x"', dice.choice(tokens)[0]])
        try:
            Pipeline.deserialize(text[: token.start()] + other + text[token.end() :])
        except (ArgumentError, OperatorError):
            refused += 1
    assert refused > 100


@pytest.mark.parametrize("tensors", [False, True])
def test_the_dot_file(tmp_path, tensors):
    def graph(lib, images):
        return fn.flip(images, horizontal=fn.random.coin_flip(), name='a "b"\\')

    pipe = build(torchdali, graph, [np.zeros((2, 2, 1))], layout="HWC")
    pipe.save_graph_to_dot_file(tmp_path / "g.dot", show_tensors=tensors, use_colors=tensors)
    text, end = (tmp_path / "g.dot").read_text(), "_0" * tensors
    assert r'node2 [label="flip\na \"b\"\\"' + ", color=blue" * tensors + "];" in text
    assert f'node1{end} -> node2 [label="horizontal"];' in text
    assert f"node2{end} -> output0;" in text and text.count("shape=box") == 3 * tensors


def test_executor_statistics(dali, photo_folder):
    def play(lib, **settings):
        def graph(lib):
            files, _ = lib.fn.readers.file(file_root=str(photo_folder), name="read")
            return lib.fn.resize(lib.fn.decoders.image(files, name="decode"), size=8, name="resize")

        pipe = build(lib, graph, batch_size=12, exec_dynamic=False, **settings)
        pipe.run()
        return pipe.executor_statistics()

    ours, theirs = (play(lib, enable_memory_stats=True) for lib in (torchdali, dali))
    assert [*ours] == ["CPU_read", "CPU_decode", "CPU_resize"] and play(torchdali) == {}
    for name, sizes in ours.items():
        assert sizes.keys() == theirs[name].keys()
        assert sizes["real_memory_size"] == theirs[name]["real_memory_size"]
    # DALI gives the mean for samples that lie end to end.
    largest = max(path.stat().st_size for path in photo_folder.rglob("*.jpg"))
    assert ours["CPU_read"]["max_real_memory_size"] == [largest, 4]
    assert [ours[name]["reserved_memory_size"] for name in [*ours][1:]] == [[0], [12 * 8 * 8 * 3]]


def test_a_fast_idct_is_only_a_hint(photo_folder):
    def graph(lib):
        files, _ = fn.readers.file(file_root=photo_folder)
        return fn.decoders.image(files, use_fast_idct=True), fn.decoders.image(files)

    assert_equal(*map(arrays, build(torchdali, graph, batch_size=2).run()))


def test_a_stored_limit_of_bad_samples_can_be_lifted():
    stored = Pipeline(2, on_error="skip", max_skipped=3).serialize(lambda: fn.random.uniform())

    def limit(**settings):
        again = Pipeline.deserialize(stored, **settings).serialize()
        return json.loads(again)["settings"]["max_skipped"]

    assert [limit(), limit(max_skipped=None), limit(max_skipped=0)] == [3, None, 0]
    with pytest.raises(ArgumentError, match="must be a count"):
        limit(max_skipped=-1)
