"""`readers.coco`."""

import copy
import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from support import images
from support.pipelines import arrays, assert_equal, assert_parity, build

import torchdali
from torchdali import fn, ops
from torchdali._data.coco.masks import box_of_runs
from torchdali.plugin.pytorch import DALIRaggedIterator

pytestmark = pytest.mark.filterwarnings("ignore:Use `polygon_masks` instead")

NAMES = ["a b.jpg", "Äpfel 苹果.JPG", "c.jpg"]
SQUARE, WEDGE = [0, 0, 6, 0, 6, 6, 0, 6], [1.2, 1, 9.5, 2.3, 4, 7.7]


def annotation(image, category, box, outlines):
    entry = {"image_id": image, "category_id": category, "bbox": box, "segmentation": outlines}
    return entry | {"iscrowd": int(isinstance(outlines, dict))}


# In order of id, the images have 0, 2 and 3 objects that are large enough.
CONTENT = {
    "images": [
        {"id": number, "file_name": name, "width": 10, "height": 8}
        for number, name in zip([7, 5, 3], NAMES, strict=True)
    ],
    "categories": [{"id": 20}, {"id": 4}, {"id": 11}],
    "annotations": [
        annotation(7, 4, [1.1, 1, 4.3, 4], [WEDGE, [6, 6, 9, 6, 9, 7.5]]),
        annotation(5, 20, [2, 1, 7, 4], {"size": [8, 10], "counts": "a044000000000007"}),
        annotation(7, 11, [2, 2, 0.05, 3], [SQUARE]),
        annotation(7, 11, [2, 2, 5, 3], {"size": [8, 10], "counts": [18, 4, 4, 4, 50]}),
        annotation(7, 20, [0, 0, 3, 3], [SQUARE]),
        annotation(5, 4, [0, 0, 3, 2], [SQUARE]),
    ],
}


@pytest.fixture
def folder(tmp_path):
    for seed, name in enumerate(NAMES):
        (tmp_path / name).write_bytes(images.encode(images.picture(8, 10, seed=seed)))
    (tmp_path / "all.json").write_text(json.dumps(CONTENT))
    return tmp_path


def reader(folder, **arguments):
    if "preprocessed_annotations" not in arguments:
        arguments.setdefault("annotations_file", f"{folder}/all.json")
    return lambda lib: lib.fn.readers.coco(file_root=str(folder), **arguments)


def read(folder, library=torchdali, **arguments):
    """All the samples of all the outputs."""
    batches = build(library, reader(folder, **arguments), batch_size=3).run()
    return [sample for batch in batches for sample in arrays(batch)]


def changed(folder, change):
    """The folder, with annotations that `change` has edited."""
    change(content := copy.deepcopy(CONTENT))
    (folder / "all.json").write_text(json.dumps(content))
    return folder


def saving(folder):
    folder.mkdir()
    return {"save_preprocessed_annotations": True, "save_preprocessed_annotations_dir": str(folder)}


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"ltrb": True, "ratio": True, "polygon_masks": True, "image_ids": True},
        {"masks": True, "include_iscrowd": False, "skip_empty": True},
        {"pixelwise_masks": True, "image_ids": True},
        {"pixelwise_masks": True, "avoid_class_remapping": True, "size_threshold": 2.5},
        {"images": [NAMES[0], NAMES[2], NAMES[0], NAMES[1]], "image_ids": True},
        {"num_shards": 2, "shard_id": 1, "pad_last_batch": True},
    ],
)
def test_outputs_equal_dali(dali, folder, arguments):
    assert_parity(dali, reader(folder, **arguments), batch_size=5)


def test_images_with_0_2_and_3_boxes_reach_the_ragged_iterator(folder, device):
    with torchdali.Pipeline(3, 1, None) as pipe:
        files, boxes, labels, ids = ops.COCOReader(
            file_root=folder, annotations_file=folder / "all.json", save_img_ids=True
        )(name="reader")
        pictures = fn.decoders.image(files)
        pipe.set_outputs(pictures, boxes.gpu() if device == "gpu" else boxes, labels, ids)
    dense, ragged = DALIRaggedIterator.DENSE_TAG, DALIRaggedIterator.SPARSE_LIST_TAG
    ((batch,),) = DALIRaggedIterator(
        pipe,
        ["images", "boxes", "labels", "ids"],
        reader_name="reader",
        output_types=[dense, ragged, ragged, dense],
    )
    assert batch["images"].shape == (3, 8, 10, 3)
    assert [own.shape for own in batch["boxes"]] == [(0, 4), (2, 4), (3, 4)]
    assert [own.tolist() for own in batch["labels"]] == [[], [1, 2], [2, 3, 1]]
    assert batch["ids"].tolist() == [[3], [5], [7]]


@pytest.mark.filterwarnings("ignore:__array__ implementation")
def test_pixel_masks_are_the_union_of_what_pycocotools_draws(folder):
    coco = pytest.importorskip("pycocotools.mask")
    random, annotations, want = np.random.default_rng(0), [], np.zeros((3, 70, 50, 1), np.int32)
    for image, label in np.ndindex(3, 4):
        outlines = random.uniform(-15, 80, (2, 8)).astype(np.float32).tolist()
        encoded = coco.merge(coco.frPyObjects(outlines, 70, 50))
        want[image] = np.maximum(want[image], coco.decode(encoded)[..., None] * (label // 2 + 1))
        if (image + label) % 3:
            outlines = encoded | {"counts": encoded["counts"].decode()}
        annotations.append(annotation(image, label // 2 + 1, [0, 0, 1, 1], outlines))
    entries = [{"id": n, "file_name": NAMES[n], "width": 50, "height": 70} for n in range(3)]
    (folder / "all.json").write_text(json.dumps({"images": entries, "annotations": annotations}))
    assert_equal(read(folder, pixelwise_masks=True, avoid_class_remapping=True)[-3:], want)


@pytest.mark.parametrize(
    ("baked", "outputs"),
    [
        ({"ltrb": True, "ratio": True}, {"polygon_masks": True, "image_ids": True}),
        ({}, {"pixelwise_masks": True}),
        ({"include_iscrowd": False}, {"pixelwise_masks": True}),
    ],
)
def test_preprocessed_annotations_pass_to_and_from_dali(dali, folder, baked, outputs):
    # DALI cuts a saved name at its first space.
    content = copy.deepcopy(CONTENT)
    for image in content["images"]:
        name = image["file_name"]
        image["file_name"] = (folder / name).rename(folder / name.replace(" ", "_")).name
    (folder / "all.json").write_text(json.dumps(content))
    for name, (writer, loader) in {"ours": (torchdali, dali), "theirs": (dali, torchdali)}.items():
        want = read(folder, writer, **baked, **outputs, **saving(folder / name))
        got = read(folder, loader, preprocessed_annotations=str(folder / name), **outputs)
        assert_equal(got, want)


def test_damaged_preprocessed_annotations_name_their_file(folder):
    read(folder, pixelwise_masks=True, **saving(folder / "saved"))
    arguments = {"preprocessed_annotations": folder / "saved", "pixelwise_masks": True}
    with pytest.raises(Exception, match=r"original_ids\.dat does not exist"):
        read(folder, image_ids=True, **arguments)
    with pytest.raises(ValueError, match="`ratio` cannot change"):
        read(folder, ratio=True, **arguments)
    for path in (folder / "saved").iterdir():
        if path.stem != "filenames":
            whole = path.read_bytes()
            path.write_bytes(whole[:-3])
            with pytest.raises(Exception, match=f"{path.name} is damaged: .*offset"):
                read(folder, **arguments)
            path.write_bytes(whole)


def test_annotations_as_editors_save_them(folder):
    text = json.dumps(CONTENT, ensure_ascii=False, indent="\t") + "\n\n"
    (folder / "edited.JSON").write_text(text, "utf-8-sig", newline="\r\n")
    graph = reader(folder, annotations_file=folder / "edited.JSON")
    files, *_ = build(torchdali, graph, batch_size=3).run()
    assert [sample.source_info() for sample in files] == NAMES[::-1]
    assert_equal(read(folder, annotations_file=folder / "edited.JSON"), read(folder))


@pytest.mark.parametrize("missing", [None, [], [0, 0, 0, 0]])
def test_an_object_without_a_box_gets_that_of_its_mask(folder, missing):
    def drop_boxes(content):
        content["annotations"] = [content["annotations"][n] | {"bbox": missing} for n in (0, 3)]
        content["annotations"].append({"image_id": 7, "caption": "a square"})

    boxes = read(changed(folder, drop_boxes))[5]
    np.testing.assert_allclose(boxes, [[1.2, 1, 8.3, 6.7], [2, 2, 2, 4]], rtol=1e-6)


def test_boxes_of_run_lengths_are_those_of_the_pixels():
    random = np.random.default_rng(0)
    for _ in range(200):
        mask = random.random((4, 5)) < random.choice([0.05, 0.3])
        mask[random.integers(4), random.integers(5)] = True
        edges = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False))
        y, x = mask.nonzero()
        want = [x.min(), y.min(), np.ptp(x) + 1, np.ptp(y) + 1]
        assert box_of_runs(np.diff([0, *edges, mask.size]), 4) == want


def test_an_object_with_neither_box_nor_mask_needs_a_threshold_of_0(folder):
    changed(folder, lambda c: c.update(annotations=[{"image_id": 3, "category_id": 4}]))
    assert read(folder, size_threshold=0.0)[3].tolist() == [[0, 0, 0, 0]]
    with pytest.raises(RuntimeError, match=r"annotations\[0\]: it has no `bbox`"):
        read(folder)


@pytest.mark.parametrize("declared, used", [("frame_{}",) * 2, ("{:04}", "{}"), ("{}", None)])
def test_ids_may_be_text(folder, declared, used):
    def respell(content):
        for entry in content["images"] + content["categories"]:
            entry["id"] = declared.format(entry["id"])
        for entry in content["annotations"] if used else []:
            entry.update({key: used.format(entry[key]) for key in ("image_id", "category_id")})

    want = read(folder, pixelwise_masks=True)
    assert_equal(read(changed(folder, respell), pixelwise_masks=True), want)
    if declared.startswith("frame"):
        with pytest.raises(RuntimeError, match=r"images\[0\]: `id` must be an integer"):
            read(folder, image_ids=True)
    else:
        assert np.ravel(read(folder, image_ids=True)[-3:]).tolist() == [3, 5, 7]


def test_sizes_and_boxes_may_be_in_quotes(folder):
    def quote(content):
        for image in content["images"]:
            image.update(width="10", height="8")
        for entry in content["annotations"]:
            entry["bbox"] = [*map(str, entry["bbox"])]

    want = read(folder, ratio=True)
    assert_equal(read(changed(folder, quote), ratio=True), want)


def test_an_image_that_is_listed_twice_is_read_once(folder):
    want = read(folder)
    assert_equal(read(changed(folder, lambda c: c["images"].append(c["images"][2]))), want)


def test_boxes_in_fractions_do_not_fall_below_the_threshold_unseen(folder):
    boxes = [[0.1, 0.1, 0.5, 0.5], [0.5, 0.5, 0.05, 0.25]]
    changed(folder, lambda c: c.update(annotations=[annotation(3, 4, b, []) for b in boxes]))
    with pytest.raises(RuntimeError, match=r"annotations\[1\]: .* fractions"):
        read(folder)
    assert_equal(read(folder, size_threshold=0.0)[3:4], [np.float32(boxes)])


def test_an_object_is_not_left_without_its_mask(folder):
    changed(folder, lambda content: content["annotations"][1].update(iscrowd=0))
    with pytest.raises(RuntimeError, match=r"annotations\[1\]: .*`pixelwise_masks`"):
        read(folder, polygon_masks=True)


@pytest.mark.parametrize("baked", [{"avoid_class_remapping": True}, {"include_iscrowd": False}])
def test_arguments_must_be_those_that_annotations_were_saved_with(folder, baked):
    want = read(folder, **baked, **saving(folder / "same"))
    read(folder, **saving(folder / "other"))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_equal(read(folder, preprocessed_annotations=folder / "same", **baked), want)
    with pytest.raises(RuntimeError, match=f"other was saved with `{next(iter(baked))}="):
        read(folder, preprocessed_annotations=folder / "other", **baked)
    # So DALI leaves a folder that it saves over.
    (folder / "other/options.json").replace(folder / "same/options.json")
    with pytest.warns(UserWarning, match="does not record"):
        assert_equal(read(folder, preprocessed_annotations=folder / "same", **baked), want)


def test_the_files_of_an_earlier_saving_are_not_read(folder):
    options = saving(folder / "saved")
    read(folder, image_ids=True, **options)
    read(folder, images=NAMES, **options)
    with pytest.raises(RuntimeError, match="last saved without `image_ids`"):
        read(folder, preprocessed_annotations=folder / "saved", image_ids=True)


def test_a_crowd_mark_in_quotes_is_not_taken_for_true(folder):
    (folder / "all.json").write_text(json.dumps(CONTENT).replace('"iscrowd": 0', '"iscrowd": "0"'))
    with pytest.raises(Exception, match=r"annotations\[0\]: `iscrowd` must be an integer"):
        read(folder, include_iscrowd=False)


def test_every_path_may_be_a_url(folder):
    pytest.importorskip("fsspec")
    saved, want = f"memory://{folder.name}/saved", read(folder)
    options = {"save_preprocessed_annotations": True, "save_preprocessed_annotations_dir": saved}
    assert_equal(read(f"file://{folder}", **options), want)
    assert_equal(read(folder, preprocessed_annotations=saved), want)


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("images", {"id": 5.5}, "`id` must be an integer"),
        ("images", {"id": "7"}, "`id` 7 is also that of 'a b.jpg'"),
        ("categories", {"id": 20, "name": "dog"}, "`id` 20 is also that of"),
        ("annotations", {"image_id": 99}, "`image_id` 99 is the `id` of none"),
        ("annotations", {"category_id": 0}, "`category_id` 0 is not among"),
        ("annotations", {"bbox": [9, 9, -4, 2]}, "negative size"),
        ("annotations", {"segments_info": []}, "panoptic"),
        ("images", {"width": 0}, "must be positive"),
        ("images", {"file_name": None}, "`file_name` must be a name"),
        ("annotations", {"bbox": [1, 2, 3]}, "`bbox` must be four numbers"),
        ("annotations", {"segmentation": [[1, 2, 3]]}, "`segmentation` must be lists"),
        ("annotations", {"segmentation": {"size": [8, 10]}}, "it has no 'counts'"),
        ("annotations", {"segmentation": {"size": [8, 10], "counts": [5, 99]}}, "do not fit"),
        ("annotations", {"segmentation": {"size": [8, 10], "counts": "4a"}}, "are damaged"),
        ("annotations", {"segmentation": {"size": [9, 9], "counts": [81]}}, "has the size"),
    ],
)
def test_a_bad_entry_is_reported_with_its_place(folder, section, change, message):
    content = copy.deepcopy(CONTENT)
    content[section][1] |= change
    (folder / "all.json").write_text(json.dumps(content))
    with pytest.raises(Exception, match=rf"all\.json, {section}\[1\]: .*{message}"):
        read(folder, pixelwise_masks=True)


def test_other_faults_name_their_file(folder):
    with pytest.raises(RuntimeError, match=r"all\.json lacks 1 of the `images`, such as 'x\.jpg'"):
        read(folder, images=["x.jpg", Path(NAMES[0])])
    content = copy.deepcopy(CONTENT)
    content["annotations"][0]["segmentation"] = [[0, 0, 1e12, 0, 5, 5]]
    (folder / "all.json").write_text(json.dumps(content))
    with pytest.raises(RuntimeError, match=r"\(a b\.jpg\): its polygons"):
        read(folder, pixelwise_masks=True)
    (folder / "all.json").write_text(json.dumps(CONTENT)[:100])
    with pytest.raises(Exception, match=r"all\.json is not valid JSON: .* line 1 column"):
        read(folder)
