"""torchdali leaves the user's process alone, but for what `_runtime/process.py` lists."""

import json
import subprocess
import sys

PROGRAM = """
import atexit, gc, json, logging, os, pickle, random, signal, sys, threading, warnings

# What these do as they are imported is their own affair.
import numpy as np, torch, torchvision
from PIL import Image, ImageFile

hooks = []
os.register_at_fork = lambda **given: hooks.extend(f.__module__ or "" for f in given.values())
if sys.argv[2] == "gpu":
    torch.cuda.init()


def state():
    return {
        "collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count(), [*gc.callbacks]),
        "exit handlers": atexit._ncallbacks(),
        "fork hooks": [name for name in hooks if name.startswith("torchdali")],
        "imports": ([*sys.meta_path], [*sys.path_hooks], [*sys.path]),
        "modules": [
            name for name, module in sys.modules.items()
            if "torchdali" in getattr(module, "__name__", "") and "torchdali" not in name
        ],
        "environment": dict(os.environ),
        "warnings": ([*warnings.filters], warnings.showwarning),
        "logging": (logging.root.level, [*logging.root.handlers]),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "interpreter": (sys.getswitchinterval(), sys.getrecursionlimit(), sys.excepthook),
        "threads": (threading.excepthook, threading.stack_size(), torch.get_num_threads()),
        "random": (random.getstate(), pickle.dumps(np.random.get_state())),
        "NumPy": (np.geterr(), np.get_printoptions()),
        "torch": (
            torch.get_default_dtype(), torch.get_default_device(), torch.is_grad_enabled(),
            torch.get_rng_state().tolist(), torch.multiprocessing.get_start_method(True),
        ),
        "Pillow": (Image._decompression_bomb_check, Image.MAX_IMAGE_PIXELS,
                   Image.open, ImageFile.LOAD_TRUNCATED_IMAGES),
    }


def report():
    print(json.dumps([name for name, value in state().items() if value != before[name]]))


before = state()
import torchdali.auto_aug, torchdali.loader, torchdali.plugin.pytorch, torchdali.transforms
from torchdali import fn
report()


@torchdali.pipeline_def(batch_size=4, num_threads=2, seed=1)
def define():
    files, labels = fn.readers.file(file_root=sys.argv[1], random_shuffle=True)
    images = fn.decoders.image(files, device="mixed" if sys.argv[2] == "gpu" else "cpu")
    return fn.random_resized_crop(images, size=16), labels


assert len(define().run()[0]) == 4
report()
"""


def test_importing_it_and_running_a_pipeline_change_nothing(device, photo_folder):
    command = [sys.executable, "-c", PROGRAM, photo_folder, device]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    assert [*map(json.loads, lines)] == [[], ["fork hooks"] if device == "gpu" else []]


USES_A_PIPELINE_AT_THE_EXIT = """
import atexit
from torchdali import fn, pipeline_def

atexit.register(lambda: print(sum(len(pipe.run()[0]) for _ in range(5))))
pipe = pipeline_def(lambda: fn.random.uniform(), batch_size=2, num_threads=1)()
pipe.run()
"""


def test_our_threads_outlast_the_users_exit_handlers():
    command = [sys.executable, "-c", USES_A_PIPELINE_AT_THE_EXIT]
    assert subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout == b"10\n"
