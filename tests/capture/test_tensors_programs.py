"""Random programs of views, copies and changes in place give what they give on real tensors."""

import random

import torch
from support.tensors import captured, jpeg, opened
from torch.nn.functional import pad
from torchvision import tv_tensors
from torchvision.transforms import functional as v1
from torchvision.transforms.v2 import functional as v2

from torchdali._torch.capture.tensors.tensor import is_deferred

FILES = [jpeg(0, (6, 9)), jpeg(1, (6, 9)), jpeg(2, (6, 6)), jpeg(3, (6, 9), "L")]
TYPES = [torch.uint8, torch.float32, torch.float32, torch.float64, torch.int64]


class Writer:
    """Makes one random call after another on the tensors so far."""

    def __init__(self, seed):
        self.draws, self.tensors, self.log = random.Random(seed), [], []

    def __getattr__(self, name):
        return getattr(self.draws, name)

    def new_image(self):
        return self.choice([v1.to_tensor, v1.pil_to_tensor, v2.to_image])(
            opened(self.choice(FILES))
        )

    def axis(self, x):
        return self.randrange(-x.ndim, x.ndim)

    def part(self, size):
        start = self.randrange(size)
        window = slice(start, self.randint(start + 1, size), self.choice([1, 1, 1, 2]))
        return self.choice([slice(None), slice(None), window, window, start])

    def index(self, x):
        if self.randrange(2):
            return ..., *(self.part(size) for size in x.shape[-2:])
        return tuple(self.part(size) for size in x.shape[: self.randint(1, 2)])

    def kin(self, x):
        alike = [y for y in self.tensors if y.shape == x.shape]
        return self.choice([*alike, *alike, torch.rand(x.shape).mul(9).to(x.dtype)])

    def operand(self, x):
        colour = torch.tensor([1.0, 2.0, 4.0]).view(3, 1, 1)
        return self.choice([2, 3, 0.5, 1.7, colour, torch.tensor(2), self.kin(x), self.kin(x)])

    def assign(self, x):
        index = self.index(x)
        x[index] = self.choice([self.operand(x[index]), self.kin(x)[index]])

    def increment(self, x):
        x[self.index(x)] += 1

    def calls(self, x):
        axis, operator = self.axis(x), self.choice(["add", "sub", "mul", "div"])
        return {
            "index": lambda: x[self.index(x)],
            "crop": lambda: x[..., 1:5, 2:6],
            "first": lambda: x[0],
            "choose": lambda: x[..., self.choice([[2, 0, 1], [0, 0, 0], [0]]), :, :],
            "permute": lambda: x.permute(self.sample(range(x.ndim), x.ndim)),
            "unsqueeze": lambda: x.unsqueeze(self.choice([0, 0, axis])),
            "squeeze": x.squeeze,
            "expand": lambda: x.expand(self.choice([(3, -1, -1), (2, *x.shape)])),
            "view": lambda: x.view(-1, *x.shape[-self.randint(1, 3) :]),
            "reshape": lambda: x.reshape(-1, *x.shape[-self.randint(1, 3) :]),
            "flatten": lambda: x.flatten(axis),
            "unbind": lambda: x.unbind(axis)[-1],
            "contiguous": x.contiguous,
            "channels last": lambda: x.contiguous(memory_format=torch.channels_last),
            "clone": x.clone,
            "detach": x.detach,
            "to": lambda: x.abs().clamp(max=200).to(self.choice(TYPES)),
            "float": x.float,
            "image": lambda: tv_tensors.Image(x),
            "flip": lambda: x.flip(axis),
            "roll": lambda: x.roll(self.randint(-2, 2), axis),
            "repeat": lambda: x.repeat(self.choice([(3, 1, 1), (1, 1, 1), (2, 1, 1, 1)])),
            "stack": lambda: torch.stack([x, self.kin(x)], self.choice([0, 0, axis])),
            "cat": lambda: torch.cat([x, self.kin(x), x], self.choice([0, axis])),
            "pad": lambda: pad(x, [self.randrange(3) for _ in range(4)], value=2),
            "calculate": lambda: getattr(x, operator)(self.operand(x)),
            "reversed": lambda: self.choice([lambda: 1 - x, lambda: self.operand(x) * x])(),
            "in place": lambda: getattr(x, f"{operator}_")(self.operand(x)),
            "assign": lambda: self.assign(x),
            "increment": lambda: self.increment(x),
            "copy": lambda: x.copy_(self.kin(x)),
            "fill": lambda: x.fill_(3),
            "blank": lambda: self.choice([torch.zeros_like(x), x.new_full((2, *x.shape), 5)]),
            "noise": lambda: torch.randn_like(x),
            "normalize": lambda: self.choice([v1, v2]).normalize(
                x, [0.5], [2.0], self.random() < 0.5
            ),
            "scale": lambda: v2.to_dtype(x, torch.float32, scale=True),
            "resize": lambda: self.choice([v1, v2]).resize(x, [4, 7], v1.InterpolationMode.NEAREST),
            "numpy": lambda: self.randrange(3) or x.numpy().__setitem__(0, 1),
        }

    def run(self):
        self.tensors += [self.new_image() for _ in range(2)]
        for _ in range(12):
            x = self.choice(self.tensors[-3:] + self.tensors)
            name, call = self.choice([*self.calls(x).items()])
            try:
                result = call()
            except (RuntimeError, TypeError, IndexError, ValueError) as error:
                result = str(error)
            if isinstance(result, torch.Tensor):
                self.tensors += [result] * (result.ndim > 0 and 0 < result.numel() < 9999)
                strides = [s for s, n in zip(result.stride(), result.shape, strict=True) if n > 1]
                result = (
                    result.shape,
                    result.numel() and strides,
                    result.dtype,
                    isinstance(result, tv_tensors.Image),
                )
            self.log.append((name, x.shape, x.stride(), result))
        self.deferred = sum(map(is_deferred, self.tensors))
        return self.tensors


def test_random_programs():
    shares = []
    for seed in range(60):
        eager, deferred = writers = [Writer(seed), Writer(seed)]
        outcome = captured(lambda writers=writers: writers.pop(0).run(), seed=seed)
        for own, other in zip(eager.log, deferred.log, strict=True):
            assert (own[0], own[-1]) == (other[0], other[-1]), (seed, own, other)
        try:
            outcome.check()
        except AssertionError as error:
            raise AssertionError((seed, eager.log)) from error
        shares.append(deferred.deferred / len(deferred.tensors))
    # The rest were forced by a mistake, or by NumPy.
    assert sum(shares) / len(shares) > 0.5
