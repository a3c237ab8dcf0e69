"""`readers.coco`."""

import copy
import json

import numpy as np
import pytest
from support import images
from support.pipelines import arrays, assert_equal, assert_parity, build

import torchdali
from torchdali import fn, ops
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
        annotation(99, 4, [0, 0, 3, 3], [SQUARE]),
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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_annotations_as_editors_save_them(folder, encoding):
    text = json.dumps(CONTENT, ensure_ascii=False, indent="\t") + "\n\n"
    (folder / "edited.JSON").write_text(text, encoding, newline="\r\n")
    graph = reader(folder, annotations_file=folder / "edited.JSON")
    files, *_ = build(torchdali, graph, batch_size=3).run()
    assert [sample.source_info() for sample in files] == NAMES[::-1]
    assert_equal(read(folder, annotations_file=folder / "edited.JSON"), read(folder))


@pytest.mark.parametrize("least", [0.0, 0.1])
def test_an_object_without_a_box_has_an_empty_one(folder, least):
    content, arguments = copy.deepcopy(CONTENT), {"size_threshold": least, "polygon_masks": True}
    content["annotations"][0]["bbox"] = [0, 0, 0, 0]
    (folder / "all.json").write_text(json.dumps(content))
    want = read(folder, **arguments)
    del content["annotations"][0]["bbox"]
    content["annotations"].append({"image_id": 7, "caption": "a square"})
    (folder / "all.json").write_text(json.dumps(content))
    assert_equal(read(folder, **arguments), want)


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
        ("images", {"id": "five"}, "`id` must be an integer"),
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
    with pytest.warns(UserWarning, match=r"all\.json lacks 1 of the `images`, such as 'x\.jpg'"):
        read(folder, images=["x.jpg", NAMES[0]])
    content = copy.deepcopy(CONTENT)
    content["annotations"][0]["segmentation"] = [[0, 0, 1e12, 0, 5, 5]]
    (folder / "all.json").write_text(json.dumps(content))
    with pytest.raises(RuntimeError, match=r"\(a b\.jpg\): its polygons"):
        read(folder, pixelwise_masks=True)
    (folder / "all.json").write_text(json.dumps(CONTENT)[:100])
    with pytest.raises(Exception, match=r"all\.json is not valid JSON: .* line 1 column"):
        read(folder)
