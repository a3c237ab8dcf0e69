"""Shortcuts through torchvision's transforms give its results, and leave its generator's state."""

import io
import random
import warnings

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps, JpegImagePlugin
from support import images
from support.capture import replayed
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from torchdali._torch.capture import recorder  # noqa: F401
from torchdali._torch.capture.cached import key_of
from torchdali._torch.capture.fetch import Fetch, fetching
from torchdali._torch.capture.shortcuts import boxes, compose, header, transforms
from torchdali._torch.capture.tensors.tensor import DeferredTensor
from torchdali._torch.versions import MAKE_PARAMS

FILES = [images.encode(images.picture(*size, seed=2)) for size in ((50, 70), (90, 31), (24, 24))]


def own_window(image):
    top, left = torch.randint(-1, 5, (2,)).tolist()
    return v1.functional.resized_crop(image, top, left, 19, 20, (30, 20), InterpolationMode.LANCZOS)


def lists(t):
    ending = [t.ToTensor()] if t is v1 else [t.ToImage(), t.ToDtype(torch.float32, scale=True)]
    ending += [t.Normalize([0.5, 0.4, 0.3], torch.tensor([0.2, 0.3, 0.4]))]
    jitter = t.RandomApply([t.ColorJitter(0.4, 0.4, 0.2, 0.1), ImageOps.invert], 0.7)
    return [
        [t.RandomResizedCrop(24), t.RandomHorizontalFlip(), t.RandomVerticalFlip(0.3), *ending],
        [t.RandomResizedCrop((9, 20), (0.9, 1), (2, 3), InterpolationMode.BICUBIC), *ending],
        [t.Resize(21), t.CenterCrop(16), jitter, t.RandomGrayscale(0.4), *ending],
        [own_window, t.Resize((24, 24)), t.ColorJitter(contrast=0.5), t.PILToTensor()],
    ]


def run(steps, data, seed, takes_shortcuts=None):
    torch.manual_seed(seed)
    fetch = None if takes_shortcuts is None else Fetch(False, takes_shortcuts=takes_shortcuts)
    with fetching(fetch):
        return steps(Image.open(io.BytesIO(data)).convert("RGB")), torch.rand(1).item()


@pytest.mark.parametrize("number", range(4))
@pytest.mark.parametrize("module", [v1, v2], ids=["v1", "v2"])
def test_results_and_draws_are_torchvisions(module, number, monkeypatch):
    steps, records, wanted = module.Compose(lists(module)[number]), [], []
    for data in FILES:  # The first uses are compared with the real transforms.
        for seed in range(4):
            run(steps, data, seed, True)
    called = []
    for seed in range(60):
        want, next_draw = run(steps, data := FILES[seed % 3], seed)
        with monkeypatch.context() as patch:
            patch.setattr(torch.nn.Module, "_call_impl", spy(called), raising=True)
            got, own_draw = run(steps, data, seed, True)
        assert own_draw == next_draw and isinstance(got, DeferredTensor)
        records += got.images().records
        assert (got.ordinary, got.stride()) == (type(want), want.stride())
        assert torch.equal(got, want)
        wanted.append(want)
    assert set(called) <= {v2.Compose}
    assert all(map(torch.equal, replayed(records), wanted))


def spy(called, real=torch.nn.Module._call_impl):
    return lambda self, *inputs: called.append(type(self)) or real(self, *inputs)


def test_changed_settings_and_hooks_are_obeyed():
    steps = v1.Compose(lists(v1)[0])
    crop, flip, _, _, normalize = steps.transforms

    def assert_same():
        for seed in range(4):
            assert torch.equal(run(steps, FILES[0], seed, True)[0], run(steps, FILES[0], seed)[0])

    assert_same()
    normalize.mean[0], normalize.std[1], crop.size = 0.1, 7, (24, 24)
    assert_same()
    flip.register_forward_hook(lambda module, inputs, output: ImageOps.invert(output))
    crop.get_params = lambda *arguments: (1, 2, 30, 40)
    assert_same()


def test_a_shortcut_that_differs_from_the_library_is_dropped(monkeypatch):
    def wrong(transform, draft):
        return torch.rand(2) is not None

    monkeypatch.setitem(transforms.SHORTCUTS, v1.RandomVerticalFlip, wrong)
    monkeypatch.setattr(compose, "agreed", {})
    steps = v1.Compose([v1.RandomVerticalFlip()])
    for seed in range(6):
        (got, own), (want, draw) = run(steps, FILES[0], seed, True), run(steps, FILES[0], seed)
        with fetching(None):
            assert (got.tobytes(), own) == (want.tobytes(), draw)
    assert compose.agreed == {v1.RandomVerticalFlip: False}


def test_patched_classes_have_no_shortcuts(monkeypatch):
    assert compose.may_take_shortcuts()
    monkeypatch.setattr(v1.ColorJitter, "forward", lambda self, image: image)
    assert not compose.may_take_shortcuts()


def test_the_search_for_a_window_that_overlaps_boxes(monkeypatch):
    searches, search = [], boxes._search
    monkeypatch.setattr(boxes, "_search", lambda *given: searches.append(1) or search(*given))
    crop = v2.RandomIoUCrop(trials=8)
    for seed in range(150):
        torch.manual_seed(seed)
        size = torch.randint(20, 700, (2,)).tolist()
        ends = (torch.rand(seed % 6, 2, 2) * torch.tensor(size[::-1])).sort(dim=1).values
        ends = ends.round() if seed % 2 else ends
        found = tv_tensors.BoundingBoxes(ends.reshape(-1, 4), format="XYXY", canvas_size=size)
        results = []
        for fetch in (None, Fetch(False, takes_shortcuts=True)):
            torch.manual_seed(seed)
            with fetching(fetch):
                results.append(boxes._comparable(getattr(crop, MAKE_PARAMS)([found])))
        assert results[0] == results[1]
    assert len(searches) == 150 and compose.agreed[v2.RandomIoUCrop]


def opened(data):
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            image = Image.open(file := io.BytesIO(data))
    except Exception as error:
        return type(error)
    attributes = {key: value for key, value in vars(image).items() if key not in ("fp", "_fp")}
    return type(image), repr(attributes | {"_exif": None}), file.tell(), len(caught)


def test_headers_are_read_as_pillow_reads_them():
    picture, (exif := Image.Exif())[274] = Image.open(io.BytesIO(FILES[0])), 6
    kinds = [{}, {"exif": exif, "comment": "a"}, {"icc_profile": b"p" * 70000, "progressive": True}]
    kinds += [
        {"qtables": [[300] * 64]},
        {"format": "MPO", "save_all": True, "append_images": [picture]},
    ]
    generator, shortened = random.Random(0), 0
    for options in kinds:
        picture.save(file := io.BytesIO(), **{"format": "JPEG"} | options)
        for damage in range(120):
            data = bytearray(file.getvalue())
            for _ in range(damage % 3):
                data[generator.randrange(700)] = generator.choice(
                    [0, 255, generator.randrange(256)]
                )
            data = bytes(data[: generator.randrange(900) if damage % 7 == 6 else None])
            want = opened(data)
            with fetching(Fetch(False)):
                assert opened(data) == want
                assert opened(data) == want  # It may now be copied from the first.
            shortened += header._without_tables(io.BytesIO(data)) is not None
    assert shortened > 300


def test_a_header_that_differs_only_in_size_is_not_read_again(tmp_path, monkeypatch):
    for number, data in enumerate(FILES):
        (tmp_path / f"{number}.jpg").write_bytes(data)
    with fetching(Fetch(False)):
        Image.open(tmp_path / "0.jpg").close()
    with fetching(Fetch(False)), Image.open(tmp_path / "0.jpg") as first:
        first.info["mine"], first.quantization[0][0] = 1, 999
        monkeypatch.setattr(header, "_open", None)
        monkeypatch.setattr(JpegImagePlugin, "JpegImageFile", None)
        got = Image.open(np.str_(tmp_path / "1.jpg"))  # Many datasets keep an array of paths.
    monkeypatch.undo()
    with got, Image.open(tmp_path / "1.jpg") as want:
        assert vars(got) | {"fp": got.fp.name} == vars(want) | {"fp": want.fp.name}
        assert got.tobytes() == want.tobytes() and got.fp is None


@pytest.mark.parametrize("accept", [None, lambda start: start[:2] == b"\xff\xd8"])
def test_an_earlier_plug_in_gets_the_jpegs_that_it_wants(monkeypatch, accept):
    def thermal(file, name):
        if not file.read().endswith(b"heat"):
            raise SyntaxError("an ordinary JPEG")
        return Image.new("F", (2, 2))

    Image.init()
    monkeypatch.setattr(Image, "ID", ["THERMAL", *Image.ID])
    monkeypatch.setitem(Image.OPEN, "THERMAL", (thermal, accept))
    monkeypatch.setattr(header, "_models", {})
    with fetching(Fetch(False)):
        modes = [Image.open(io.BytesIO(FILES[0] + end)).mode for end in (b"", b"", b"heat")]
    assert modes == ["RGB", "RGB", "F"]


@pytest.mark.parametrize("options", [{}, {"comment": "It is not plain."}])
def test_pillows_limit_on_pixels_holds(tmp_path, monkeypatch, options):
    Image.new("RGB", (10, 10)).save(path := tmp_path / "a.jpg", **options)
    with fetching(Fetch(False)):
        for _ in range(2):
            Image.open(path).close()
        monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 99)
        with pytest.warns(Image.DecompressionBombWarning):
            Image.open(path).close()
        monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 49)
        with pytest.raises(Image.DecompressionBombError):
            Image.open(path)


def test_a_files_key_does_not_depend_on_its_buffer(tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(bytes(20000))
    with open(path, "rb", header._BUFFER_BYTES) as own, open(path, "rb", 1 << 17) as usual:
        assert key_of(own) == key_of(usual)
