"""``experimental.torchvision`` has DALI's arguments, and gives torchvision's results."""

import importlib
import inspect
import pickle

import numpy as np
import PIL.Image
import pytest
import torch
from support.images import picture
from torchvision.transforms import v2

from torchdali.experimental import torchvision as ours
from torchdali.experimental.torchvision.v2 import functional

PILLOW = PIL.Image.fromarray(picture(30, 40))
TENSOR = v2.functional.pil_to_tensor(PILLOW).contiguous()
STACK = torch.stack([TENSOR, TENSOR.flip(1)])


@pytest.fixture(scope="module")
def theirs(dali):
    return importlib.import_module("nvidia.dali.experimental.torchvision")


def form(result):
    if isinstance(result, list):
        return [*map(form, result)]
    if isinstance(result, PIL.Image.Image):
        return result.mode, result.size
    return (type(result), result.dtype, result.shape) if torch.is_tensor(result) else result


def values(result):
    if isinstance(result, list):
        return np.stack([*map(values, result)])
    return np.asarray(result.cpu() if torch.is_tensor(result) else result).astype(float)


def test_it_has_dalis_names_and_arguments(theirs):
    their_functions = importlib.import_module(f"{theirs.__name__}.v2.functional")
    for own, other in (ours, theirs), (functional, their_functions):
        for name in {*other.__all__} - {"InterpolationMode"}:
            got, wanted = (inspect.signature(getattr(m, name)).parameters for m in (own, other))
            assert [*got] == [*wanted], name


CHAINS = """
m.Resize(20), m.CenterCrop((16, 18)), m.RandomHorizontalFlip(1)
m.Pad([1, 2], padding_mode="reflect"), m.RandomVerticalFlip(1.0), m.Grayscale()
m.RandomApply([m.RandomGrayscale(1)], 1), m.RandomCrop((30, 40)), m.PILToTensor()
m.RandomResizedCrop(24, (1, 1), (4 / 3, 4 / 3)), m.GaussianBlur(3, 1), m.ColorJitter((2, 2))
"""


@pytest.mark.parametrize("image", [PILLOW, TENSOR, STACK], ids=["pillow", "tensor", "stack"])
@pytest.mark.parametrize("chain", CHAINS.strip().splitlines())
@pytest.mark.usefixtures("resizes_bytes")
def test_a_chain_gives_torchvisions_result(chain, image):
    got, wanted = (m.Compose([*eval(chain, {"m": m})])(image) for m in (ours, v2))
    assert form(got) == form(wanted)
    np.testing.assert_array_equal(values(got), values(wanted))


@pytest.mark.parametrize(
    ("chain", "image"),
    [
        ("m.PILToTensor(), m.Normalize([9.0, 8, 7], [2.0, 4, 8])", PILLOW),
        ("m.Normalize([9.0, 8, 7], [256.0, 128, 64]),", PILLOW),
        ("m.ToPureTensor(), m.CenterCrop(8)", PILLOW.convert("L")),
        ("m.ToPILImage(), m.CenterCrop(8)", STACK),
    ],
)
def test_types_are_converted_as_in_dali(theirs, chain, image, monkeypatch):
    # DALI asks for a CUDA stream even for a tensor on the CPU.
    monkeypatch.setattr("nvidia.dali.types._get_default_stream_for_array", lambda array: None)
    got, wanted = (
        m.Compose([*eval(chain, {"m": m})], device_id=None)(image) for m in (ours, theirs)
    )
    assert form(got) == form(wanted)
    np.testing.assert_array_equal(values(got), values(wanted))


@pytest.mark.parametrize(
    "call",
    [
        "m.crop(pillow, 2, 35, 8, 9)",
        "m.center_crop(stack, [4, 6], 'cpu')",
        "m.pad(tensor, [1, 2], fill=7)",
        "m.horizontal_flip(m.vertical_flip(pillow))",
        "m.normalize(tensor, [9, 8, 7], [2, 4, 8])",
        "m.to_pil_image(m.to_tensor(pillow) * 2)",
        "m.to_pil_image(m.pil_to_tensor(pillow).permute(1, 2, 0), input_layout='HWC')",
        "[*m.get_dimensions(pillow), *m.get_size(stack), *m.get_image_size(tensor)]",
    ],
)
def test_a_function_gives_what_dalis_gives(theirs, call):
    their_functions = importlib.import_module(f"{theirs.__name__}.v2.functional")
    images = {"pillow": PILLOW, "tensor": TENSOR, "stack": STACK}
    got, wanted = (eval(call, {"m": m, **images}) for m in (functional, their_functions))
    assert form(got) == form(wanted)
    np.testing.assert_array_equal(values(got), values(wanted))


def test_a_seed_decides_the_draws_and_leaves_torchs_alone():
    def draws(chain):
        return torch.stack([chain(TENSOR.expand(2, -1, -1, -1)) for _ in range(2)]).flatten(0, 1)

    before = torch.get_rng_state()
    blur = ours.GaussianBlur(5, (0.3, 3), seed=2)
    for chain in ours.Compose([ours.RandomCrop(8)], seed=1), ours.Compose([blur]):
        copy = pickle.loads(pickle.dumps(chain))
        assert torch.equal(first := draws(chain), draws(copy))
        assert len(first.unique(dim=0)) == 4
    assert torch.equal(before, torch.get_rng_state())
    blurred = functional.gaussian_blur(TENSOR, 3, 1.5)
    assert torch.equal(blurred, v2.functional.gaussian_blur(TENSOR, 3, 1.5))


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_a_seed_gives_each_worker_and_epoch_its_own_draws():
    def epoch(seed):
        options = {"num_workers": 2, "generator": torch.Generator().manual_seed(seed)}
        return [*torch.utils.data.DataLoader([TENSOR] * 2, None, collate_fn=chain, **options)]

    chain = ours.Compose([ours.RandomCrop(8)], seed=1)
    images = torch.stack([*epoch(0), *epoch(1), *epoch(0)])
    assert len(images.unique(dim=0)) == 4 and torch.equal(images[:2], images[4:])


@pytest.mark.gpu
def test_steps_and_functions_run_on_the_gpu():
    chain = ours.Compose([ours.CenterCrop(8, device="gpu"), ours.RandomHorizontalFlip(1, "gpu")])
    wanted = v2.functional.center_crop(STACK, 8).flip(-1)
    assert torch.equal(chain(STACK), wanted.cuda())
    assert torch.equal(functional.pil_to_tensor(chain(PILLOW)), wanted[0])
    assert functional.horizontal_flip(TENSOR, device="gpu").is_cuda
    assert functional.horizontal_flip(PILLOW, "gpu") == v2.functional.horizontal_flip(PILLOW)
