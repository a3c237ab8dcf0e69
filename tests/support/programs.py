"""Writes random datasets as Python source, so that a failing one can be read and run.

In a step, `<a|b>` is a choice, `<1..9>` a random integer and `<0.1..2.0>` a random float. Steps
work on the Pillow images `image` and `other`, or on the tensors `x` and `y`. They may add to
`views`, and write down what they saw in `notes`.
"""

import collections
import dataclasses
import random
import re
import textwrap

HEADER = """
import collections, copy, dataclasses, io, pathlib, pickle, random, zlib
import numpy as np, torch
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter, ImageOps, ImageStat
from torch.utils.data import Dataset, IterableDataset, default_collate, get_worker_info
from torchvision import io as tv_io, transforms as v1, tv_tensors
from torchvision.transforms import InterpolationMode as Mode, functional as F1, v2
from torchvision.transforms.v2 import functional as F2
from support.programs import Pair, Sample

def read(path): return pathlib.Path(path).read_bytes()
def digest(value): return zlib.crc32(np.asarray(value).tobytes())
def strides(x): return [step for step, side in zip(x.stride(), x.shape) if side != 1]
def white(image): return (255,) * len(image.getbands())
def labelled(image):
    size = image.height, image.width
    boxes = tv_tensors.BoundingBoxes([0, 0, *image.size], format="XYXY", canvas_size=size)
    return image, (boxes, tv_tensors.Mask(torch.eye(*size, dtype=torch.uint8)))
"""

_SIZE, _FILTER = "(<8..40>, <8..40>)", "<0|1|2|2|3|3|4|5>"
_MODE, _FACTOR = "Mode.<NEAREST|BILINEAR|BICUBIC>", "<0.1..1.9>"
_BOX = "(<-3..9>, <-3..9>, <10..50>, <10..50>)"

OPEN_IMAGE = [
    "image = Image.open(<path|pathlib.Path(path)|io.BytesIO(read(path))>)",
    "image = Image.open(path); image.load()",
    "with Image.open(path) as file: image = <file.convert('RGB')|file.copy()>",
    "with Image.open(path) as image: image.load()",
    "with open(path, 'rb') as file: image = Image.open(file).convert('RGB')",
    "file = io.BytesIO(read(path)); image = Image.open(file); image.load(); file.truncate(0)",
    "file = Image.open(path); image = file.convert('RGB'); file.close()",
    "image = ImageOps.exif_transpose(Image.open(path))",
    "image = Image.open(path); ImageOps.exif_transpose(image, in_place=True)",
]
OPEN_IMAGE_ODDLY = [
    "with Image.open(path) as image: notes.append(image.size)",
    "image = Image.open(path); image.draft(<'RGB'|'L'|None>, (<8..40>, <8..40>))",
    "image = Image.open(path); image.thumbnail((<8..60>, <8..60>))",
    "Image.open(path).verify(); image = Image.open(path)",
    "image = F1.to_pil_image(tv_io.decode_image(path, 'RGB'))",
    "image = Image.fromarray(np.array(Image.open(path).convert('RGB')))",
    "if path not in cache: cache[path] = Image.open(path).convert('RGB')\n"
    "image = cache[path]<|.copy()>",
]
OPEN_TENSOR = [
    "x = tv_io.<decode_image|read_image>(path, tv_io.ImageReadMode.<RGB|RGB|GRAY|UNCHANGED>)",
    "x = tv_io.decode_image(tv_io.read_file(path), 'RGB', apply_exif_orientation=<True|False>)",
    "x = tv_io.decode_jpeg(torch.frombuffer(bytearray(read(path)), dtype=torch.uint8), 'RGB')",
]

# These suit Pillow images and tensors alike. `@` is the variable.
_TRANSFORMS = [
    f"@ = v<1|2>.Resize(<<8..40>|{_SIZE}>, Mode.<BILINEAR|BICUBIC|NEAREST>)(@)",
    f"@ = v<1|2>.RandomResizedCrop({_SIZE}, interpolation={_MODE})(@)",
    f"@ = v<1|2>.CenterCrop({_SIZE})(@)",
    f"@ = v<1|2>.RandomCrop({_SIZE}, <None|2>, True, padding_mode='<constant|edge>')(@)",
    "@ = v<1|2>.Pad(<<0..5>|[1, 2, 3, 4]>, <0..255>, '<constant|constant|reflect|symmetric>')(@)",
    "@ = v<1|2>.Random<Horizontal|Vertical>Flip()(@)",
    "@ = v<1|2>.ColorJitter(<0|0.4>, <0|0.4>, <0|0.4>, <0|0.1>)(@)",
    "@ = v<1|2>.<RandomGrayscale(0.5)|Grayscale(3)|RandomInvert()|RandomAutocontrast()>(@)",
    "@ = v<1|2>.<RandomEqualize()|RandomPosterize(<1..7>)|RandomSolarize(<0..1>)>(@)",
    f"@ = F<1|2>.adjust_<brightness|contrast|saturation|sharpness|gamma>(@, {_FACTOR})",
    "@ = F<1|2>.crop(@, <-3..9>, <-3..9>, <8..40>, <8..40>)",
    "@ = v2.<RandomPhotometricDistort()|RandomChannelPermutation()|RGB()>(@)",
    "@ = v2.<RandomZoomOut(<0..255>, (1, 2))|ScaleJitter((30, 30))|RandomResize(9, 40)>(@)",
    "@ = v<1|2>.FiveCrop(6)(@)[<0..4>]",
]
IMAGE_STEPS = [
    *(step.replace("@", "image") for step in _TRANSFORMS),
    "image = image.convert('<RGB|RGB|L>')",
    "image = <image.copy()|ImageOps.exif_transpose(image)>",
    f"image = image.crop(<{_BOX}|(0.6, 1.4, image.width * 0.8, image.height * 0.9)>)",
    f"image = image.resize({_SIZE}, {_FILTER}<||, reducing_gap=<1.0..2.0>>)",
    f"image = image.resize({_SIZE}, {_FILTER}, (<0.0..1.0>, 0, image.width, image.height * 0.7))",
    "image = image.reduce(<2|3|(1, 2)>)",
    f"image.thumbnail({_SIZE})",
    "image = image.transpose(<0..6>)",
    "image = image.rotate(<90|180|<-50.0..50.0>|random.uniform(-9, 9)>, <0|2|3>, <True|False>)",
    "image = image.rotate(<-50..50>, <0|2|3>, fillcolor='<red|gray>')",
    f"image = image.transform(<image.size|{_SIZE}>, 0, (1, <-0.3..0.3>, 2, 0, 1, 0), <0|2|3>)",
    "image = image.transform(image.size, 2, (1, 0.1, 2, 0, 1, 1, <0.001..0.01>, 0), <0|2|3>)",
    f"image = image.transform({_SIZE}, Image.Transform.EXTENT, {_BOX}, <0|2>)",
    f"image = image.point(lambda level: <level // 2|255 - level|level * {_FACTOR}>)",
    "image = ImageOps.<invert|mirror|flip|equalize|autocontrast|grayscale|solarize>(image)",
    "image = ImageOps.<posterize|autocontrast|crop|expand>(image, <1..4>)",
    f"image = ImageOps.<fit|pad|contain|cover>(image, {_SIZE})",
    f"image = ImageEnhance.<Color|Contrast|Brightness|Sharpness>(image).enhance({_FACTOR})",
    "image = image.filter(ImageFilter.<GaussianBlur|BoxBlur>(<random.random() * 2|<0..3>>))",
    "image = image.filter(ImageFilter.<SMOOTH|SHARPEN|BLUR|FIND_EDGES|EMBOSS>)",
    f"other = image; image = Image.new('RGB', {_SIZE}, 'teal'); image.paste(other, (<-5..9>, 2))",
    f"image.paste(white(image), {_BOX})",
    f"image = v<1|2>.RandomRotation(40, {_MODE}, <True|False>, fill=<0..255>)(image)",
    f"image = v<1|2>.RandomAffine(20, (0.1, 0.1), (0.8, 1.2), 5, {_MODE})(image)",
    f"image = v<1|2>.RandomPerspective(0.3, interpolation={_MODE})(image)",
    f"image = v<1|2>.<RandAugment|TrivialAugmentWide|AutoAugment>(interpolation={_MODE})(image)",
    "image = v2.Pad(2, {Image.Image: 77, 'others': 9})(image)",
    "other = image<||.copy()>",
    "image, other = other, image",
    "views.append(<image|other>)",
    "notes.append((image.size, image.mode, image.format, image.getbands(), image.readonly))",
    "notes.append((sorted(map(str, image.info)), image.getexif().get(274)))",
    "notes.append((type(image).__name__, type(image) is Image.Image, image is other))",
    "notes.append((F2.get_size(image), F1.get_dimensions(image)))",
    "image.info['seen'] = index",
    "table = [*range(256)] * len(image.getbands()); image = image.point(table); table.reverse()",
    "other = ImageEnhance.<Color|Contrast|Sharpness>(image); "
    "image.paste(white(image), (1, 1, 6, 6)); other = other.<enhance(0.3)|degenerate>",
    "other = Image.new(image.mode, image.size); image = Image.blend(other, image, <0.0..1.5>)",
    "image, target = v2.<RandomIoUCrop()|RandomZoomOut(9, (1, 2))|RandomRotation(9)>"
    "(labelled(image))\nnotes.append([digest(part) for part in target])",
]
IMAGE_STEPS_ON_PIXELS = [
    "notes.append(digest(<image|other>))",
    "notes.append(<image|other>.<getpixel((0, 0))|getextrema()|getbbox()|histogram()[:9]>)",
    "notes.append(<ImageStat.Stat(image).mean|image == other|image.load()[0, 0]>)",
    "<image|other>.putpixel((0, 0), white(image))",
    "pixels = image.load(); other = image.copy(); pixels[0, 0] = white(image)",
    f"ImageDraw.Draw(<image|other>).ellipse({_BOX}, 'orange')",
    "draw = ImageDraw.Draw(image); other = image.transpose(0); draw.line((0, 0, 20, 9), 'red')",
    "image.paste(other, (<-4..9>, <-4..9>)<|, other.convert('L')>)",
    "image.putalpha(<0..255>); image = image.convert('RGB')",
    "image = image.convert('<HSV|YCbCr|CMYK|P|1|RGBA|LA|I|F>').convert('RGB')",
    "image = Image.merge(image.mode, image.split()[::-1])",
    "image = image.getchannel(0)",
    "image = Image.blend(image, other.convert(image.mode).resize(image.size), <0.0..1.0>)",
    "image = ImageChops.<invert(image)|offset(image, 3)|multiply(image, image)>",
    "image = image.filter(ImageFilter.<MedianFilter(3)|UnsharpMask()|ModeFilter()>)",
    "image = Image.fromarray(<np.asarray(image)[::-1]|np.array(image) // 2>)",
    "image = <copy.copy(image)|copy.deepcopy(image)|pickle.loads(pickle.dumps(image))>",
    "image.save(file := io.BytesIO(), '<JPEG|PNG>'); image = Image.open(file)",
    "image = v<1|2>.ToPILImage()(F<1|2>.pil_to_tensor(image))",
    "image = v<1|2>.AugMix()(image)",
    "other = image; image = image.copy(); other.close(); other = image",
    "other = cache.setdefault(<'first'|path>, image<|.copy()>)",
    "notes.append(digest(v<1|2>.GaussianBlur(3)(image)))",
    "image = image.<resize((0, 5))|crop((9, 9, 2, 2))|rotate(9, 1)|point([0])> if index % 5 == 0 "
    "else image",
]
TO_TENSOR = [
    "x = <v1.ToTensor()|F1.to_tensor>(image)",
    "x = <v1.PILToTensor()|v2.PILToTensor()|v2.ToImage()>(image)",
    "x = v2.ToDtype(torch.float32, scale=True)(v2.ToImage()(image))",
]
TO_TENSOR_ON_PIXELS = ["x = torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)"]
TENSOR_STEPS = [
    *(step.replace("@", "x") for step in _TRANSFORMS),
    *[
        "x = v2.ToDtype(torch.<float32|float32|float16|float64|uint8>, scale=<True|True|False>)(x)",
        "x = v1.ConvertImageDtype(torch.float32)(x)",
        "x = v<1|2>.Normalize([0.4, 0.5, 0.6][: len(x)], [<0.1..2.0>], <True|False>)(x.float())",
        "x = v<1|2>.RandomErasing(0.7, value=<0|1|'random'>, inplace=<True|False>)(x)",
    ]
    * 3,
    "x = v2.ToDtype({torch.Tensor: torch.float32, 'others': None}, scale=True)(x)",
    "x = <x.float() / 255|x.float().div_(255).sub_(0.5)|x * 2 - 1|x.to(torch.float32)>",
    "x = <x.clone()|x.contiguous()|x.detach()|x.flip(-1)|x[:, 1:, :-2]|x[None][0]>",
    "x = <tv_tensors.Image(x)|v2.ToPureTensor()(x)|torch.as_tensor(x)>",
    "x = x.<expand(3, -1, -1)|repeat(3, 1, 1)> if len(x) == 1 else x[:3]",
    "x = <x * random.random()|1 - x|x / 3|-x|x.clamp(0, <1..200>)|torch.where(x.gt(0.5), x, 0)>",
    "x = <x + x.flip(-2)|x.flip(0)|x[:1]|x[:, ::2]|x.permute(1, 2, 0).contiguous().movedim(2, 0)>",
    "x = x.<half()|bfloat16()|double()|long()|int()|bool()|byte()>.float()",
    "shift = torch.rand(len(x), 1, 1); x = <x - shift|x.float().mul_(shift)>; shift.zero_()",
    "mean = [0.5] * len(x); x = F<1|2>.normalize(x.float(), mean, mean); mean[0] = 9",
    "y = x.new_<zeros((3, 99, 99))|full((3, 99, 99), 7)>; y[:, 1:9, :8] = x[:3, :8, :8]; x = y",
    "y = <x|x|x.clone()|x[:, 1:]|x.detach()|x[:1]|x.contiguous()|x.float()|tv_tensors.Image(x)>",
    "y = <x|x[:, 1:]|x[:1]|x.transpose(1, 2)|x.clone()>; <x|y>.<add_(1)|mul_(2)|fill_(1)>",
    "notes.append((type(x) in (torch.Tensor, int), x.is_contiguous(), strides(x)))",
    "x, y = y, x",
    "views.append(<x|y>)",
    "notes.append((x.shape, x.dtype, x.device, x.ndim, x.numel(), x.requires_grad, x is y))",
    "notes.append((isinstance(x, tv_tensors.Image), torch.is_tensor(x), F2.get_size(x)))",
]
TENSOR_STEPS_ON_PIXELS = [
    "notes.append(<digest(x)|digest(y)|x.max().item()|x[0, 0, :3].tolist()|strides(x)>)",
    "<x|y>[<0|..., :3, 2:5|:, 0>] = 1",
    "<x|y>.<add_(1)|mul_(2)|clamp_(0, 1)|zero_()>",
    "x += 1",
    "x.numpy()[:, :2] = 0",
    "x = <x[[0, 0, 0]]|x.transpose(1, 2)|torch.cat([x, x], 2)|x.roll(2, 1)|x.float().sqrt()>",
    "x = x + torch.rand(x.shape)",
    "x = <copy.deepcopy(x)|pickle.loads(pickle.dumps(x))>",
    "x = torch.nn.functional.<pad(x, (1, 2))|interpolate(x[None].float(), 12)[0]>",
    "y = cache.setdefault(<'tensor'|(path,)>, x<|.clone()>).clone()",
    # These may differ from torchvision's by a level, unless the dataset looks at the result.
    f"notes.append(digest(v<1|2>.<GaussianBlur(3)|RandomRotation(30, {_MODE})>(x)))",
]
HANDLERS = [
    "return sample((index + 1) % len(paths), cache, tries + 1)",
    "return sample(random.randrange(len(paths)), cache, tries + 1)",
    "x, views, notes = torch.zeros(3, 16, 16), [], [type(error).__name__]",
    "raise KeyError(f'sample {index}: {type(error).__name__}') from error",
]
RESULTS = [
    "x, index, repr(notes)",
    "[x, *views], repr(notes)",
    "{'image': x, 'label': index, 'more': {'views': views, 'notes': repr(notes)}}",
    "Pair(x, (torch.tensor([index, 0.5]), np.arange(2), repr(notes)))",
]
COLLATES = [
    *["return default_collate(samples)"] * 4,
    "return default_collate(samples[::-1] + samples[:1])",
    "return tuple(zip(*[s.values() if isinstance(s, dict) else s for s in samples]))",
    "return samples",
]
# These take samples of the first kind of result. They make the batch `b`, and then change it.
STACKS = [
    "b = default_collate(samples)[0]",
    "b = <torch.stack([s[0] for s in samples])|torch.cat([s[0][None] for s in samples])>",
    "b = samples[0][0].new_zeros(len(samples), 3, 18, 17)\n"
    "for part, s in zip(b, samples): part[:, :16, :16].copy_(s[0])",
]
BATCH_STEPS = [
    "b = <b.float()|b.flip(0)|b[:, :1]|b[1:]|b.roll(1, 0)|b[torch.randperm(len(b))]>",
    "b = <b.sum(0, True)|torch.cat([b, b], 3)|b.contiguous(memory_format=torch.channels_last)>",
    "b = v2.<MixUp|CutMix>(num_classes=9)(b.float(), torch.arange(len(b)))[0]",
    "share = random.random(); b = b * share + b.flip(0) * (1 - share)",
    "<b|b[0]|b[:, 0]|samples[0][0]>.<mul_(2)|zero_()>",
    "b[<0|:, :, 2:7, 3:9>] = <1|b.flip(0)[0, :, :1, :1]>",
    "b[:, :, 2:7, 3:9] = b.flip(0)[:, :, 2:7, 3:9]",
    "b = v2.<RandomHorizontalFlip()|Resize(9)|RandomCrop(9, 5)|RandomInvert()|RandomErasing()>(b)",
    "b = F2.normalize(b.float(), [0.5], [0.3])",
]
BATCHES = ["b, [s[1:] for s in samples]", "Sample(b, b[:1], samples[0])", "[*b], b, b"]
DATASETS = [
    """
class Data(Dataset):
    def __len__(self): return len(paths)
    def __getitem__(self, index): return sample(index, cache)
""",
    """
class Data(Dataset):
    def __len__(self): return len(paths)
    def __getitems__(self, indices): return [sample(index, cache) for index in indices]
""",
    """
class Data(IterableDataset):
    def __iter__(self):
        worker, waiting = get_worker_info(), []
        for index in range(worker.id if worker else 0, len(paths), 2 if worker else 1):
            waiting.append(sample(index, cache))
            if len(waiting) > <0|0|5>: yield waiting.pop(random.randrange(len(waiting)))
        yield from waiting
""",
]


Pair = collections.namedtuple("Pair", "image target")


@dataclasses.dataclass
class Sample:
    image: object
    label: object
    notes: object


def _filled(template, draw):
    def choose(match):
        if numbers := re.fullmatch(r"(-?[\d.]+?)\.\.(-?[\d.]+)", match[1]):
            if "." in numbers[1]:
                return f"{draw.uniform(*map(float, numbers.groups())):.3f}"
            return str(draw.randint(*map(int, numbers.groups())))
        return draw.choice(match[1].split("|"))

    while (inner := re.sub(r"<([^<>]*)>", choose, template)) != template:
        template = inner
    return template


@dataclasses.dataclass
class Program:
    """``lines`` are the body of the function that makes a sample."""

    paths: list
    lines: list
    handler: str
    result: str
    collate: str
    dataset: str
    options: dict

    def source(self):
        body = "\n".join(self.lines)
        if self.handler:
            caught, action = self.handler.split(": ", 1)
            body = f"try:\n{textwrap.indent(body, '    ')}\nexcept {caught} as error:\n"
            body += f"    if tries == 5: raise\n    {action}"
        body = f"path, views, notes = paths[index], [], []\n{body}\nreturn {self.result}"
        parts = [
            f"paths, cache = {self.paths}, {{}}",
            f"def sample(index, cache, tries=0):\n{textwrap.indent(body, '    ')}",
            f"def collate(samples):\n{textwrap.indent(self.collate, '    ')}",
            self.dataset.strip(),
            f"options = {self.options}",
        ]
        return "\n".join(parts)

    def start(self, kind):
        """A loader of that class on a fresh copy of the program, and the dataset's cache."""
        names = {"__name__": "program"}
        exec(compile(HEADER + self.source(), "<program>", "exec"), names)
        collate = None if self.collate == COLLATES[0] else names["collate"]
        return kind(names["Data"](), collate_fn=collate, **self.options), names["cache"]

    def simpler(self):
        """Programs that each lack one thing of this one."""
        for name, plain in ("dataset", DATASETS[0]), ("handler", ""), ("collate", COLLATES[0]):
            if getattr(self, name) != plain and (name != "handler" or self.dataset != DATASETS[1]):
                yield dataclasses.replace(self, **{name: plain})
        for name in "lines", "paths":
            parts = getattr(self, name)
            for at in range(len(parts) * (len(parts) > 1)):
                yield dataclasses.replace(self, **{name: parts[:at] + parts[at + 1 :]})


def _lines(draw, is_stacked):
    oddness = draw.choice([0, 0, 0.15, 0.4])

    def pick(usual, odd):
        return draw.choice(odd if draw.random() < oddness else usual)

    fit = "@ = F<1|2>.<resize|center_crop>(@, [16, 16])"
    if draw.random() < 0.15:
        lines, is_fitted = [draw.choice(OPEN_TENSOR)], False
    else:
        lines = [pick(OPEN_IMAGE, OPEN_IMAGE_ODDLY)]
        lines += ["image = image.convert('RGB')"] * (draw.random() < 0.7) + ["other = image"]
        lines += [pick(IMAGE_STEPS, IMAGE_STEPS_ON_PIXELS) for _ in range(draw.randint(0, 6))]
        if is_fitted := is_stacked and draw.random() < 0.8:
            lines += ["image = image.convert('RGB')", fit.replace("@", "image")]
        lines += [pick(TO_TENSOR, TO_TENSOR_ON_PIXELS)]
    lines += ["y = x"]
    lines += [pick(TENSOR_STEPS, TENSOR_STEPS_ON_PIXELS) for _ in range(draw.randint(0, 3))]
    lines += [fit.replace("@", "x")] * (is_stacked and not is_fitted)
    if is_stacked or draw.random() < 0.7:
        lines += [
            "views = [F2.center_crop(view, [9, 9]) for view in views]",
            "views = [v if torch.is_tensor(v) else F1.to_tensor(v.convert('RGB')) for v in views]",
        ]
    return lines


def random_program(seed, photographs, odd_files, bad_files):
    draw = random.Random(seed)
    paths = draw.sample(photographs, 6) + draw.sample(odd_files, draw.randint(0, 4))
    paths += draw.sample(bad_files, draw.randint(0, 2))
    draw.shuffle(paths)
    collate, result = draw.choice(COLLATES), draw.choice(RESULTS)
    if draw.random() < 0.25:
        steps = draw.choices(BATCH_STEPS, k=draw.randint(0, 3))
        collate = "\n".join([draw.choice(STACKS), *steps, f"return {draw.choice(BATCHES)}"])
        result = RESULTS[0]
    elif collate == COLLATES[-1] and draw.random() < 0.5:
        result = "Sample(x, views, notes)"
    lines = _lines(draw, is_stacked=collate not in COLLATES[-2:])
    if "tv_io" in lines[0]:  # torchvision crashes on a damaged PNG.
        paths = [path for path in paths if path not in bad_files or path.endswith(".jpg")]
    handler = f"<Exception|OSError|(OSError, RuntimeError)>: {draw.choice(HANDLERS)}"
    dataset = draw.choices(DATASETS, [5, 1, 2])[0]
    handler *= draw.random() < 0.7
    if "__getitems__" in dataset:  # After an error torchdali calls it again, to name the sample.
        handler = f"Exception: {HANDLERS[2]}"
    options = {"batch_size": draw.randint(1, 5), "num_workers": 2 * (draw.random() < 0.15)}
    if "Iterable" not in dataset:
        options["shuffle"] = draw.random() < 0.5
    if options["num_workers"]:
        options["persistent_workers"] = draw.random() < 0.7
    return Program(
        paths,
        [_filled(line, draw) for line in lines],
        _filled(handler, draw),
        result,
        _filled(collate, draw),
        _filled(dataset, draw),
        options,
    )
