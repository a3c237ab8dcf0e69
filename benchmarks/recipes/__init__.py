"""Training recipes as people write them for torch's loader. None of them knows of torchdali.

A recipe takes the data and whether to augment at random, and gives a ``Program``. It imports its
own libraries, so the others work without them.
"""

import os
from collections.abc import Callable

from recipes import boxes_and_masks, hand_written, hugging_face, libraries, vision
from recipes.data import Data
from recipes.program import Program

# The libraries read these when they are imported. Nothing here may use the network.
os.environ.update(
    HF_DATASETS_OFFLINE="1", NO_ALBUMENTATIONS_UPDATE="1", LIGHTLY_DID_VERSION_CHECK="True"
)

RECIPES: dict[str, Callable[[Data, bool], Program]] = {
    "timm-train": libraries.timm_training,
    "timm-eval": libraries.timm_evaluation,
    "weights": vision.pretrained_weights,
    "presets": vision.presets_with_mixup,
    "csv": hand_written.table_of_paths,
    "folder-subclass": vision.folder_with_paths,
    "food101": vision.food101,
    "flowers102": vision.flowers102,
    "albumentations": libraries.albumentations,
    "decode-image": hand_written.tensors_from_the_start,
    "hf-transform": hugging_face.with_transform,
    "hf-processor": hugging_face.with_processor,
    "hf-trainer": hugging_face.trainer,
    "moco": hand_written.two_crops,
    "lightly": libraries.lightly_views,
    "open-clip": libraries.open_clip_table,
    "webdataset": libraries.open_clip_shards,
    "coco": boxes_and_masks.coco,
    "voc": boxes_and_masks.voc,
    "skip-bad": hand_written.skipping_bad_files,
    # Beyond those twenty kinds of program, the simplest cases of each way to use an image.
    "image-folder": vision.image_folder,
    "own": hand_written.plain,
    "bytes-dict": hand_written.bytes_to_dict,
    "own-crop": hand_written.own_crop,
    "six-views": hand_written.six_views,
    "iterable": hand_written.stream_of_captions,
    "ssd": boxes_and_masks.ssd300,
    "multiscale": boxes_and_masks.multiscale,
    "timm-mixup": libraries.timm_mixup,
    "opencv": hand_written.opencv,
}

__all__ = ["RECIPES", "Data", "Program"]
