"""Pipelines on other data formats. Each module here has a dict ``CASES``, by name."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class FormatCase:
    """
    Attributes:
        write: makes the data set in an empty folder, from JPEG photographs and a count of samples.
        graph: gives the outputs for a library, that folder, whether there is a GPU, and options
            for image decoders. They must be dense, and the reader is named "reader".
        decodes_images: whether DALI's ``hw_decoder_load`` is worth tuning.
    """

    write: Callable[[Path, list[Path], int], None]
    graph: Callable[[Any, Path, bool, dict[str, Any]], tuple[Any, ...]]
    batch_size: int = 256
    samples: int = 6400
    decodes_images: bool = False


def collect() -> dict[str, FormatCase]:
    modules = pkgutil.iter_modules(__path__, f"{__name__}.")
    tables = [importlib.import_module(module.name).CASES for module in modules]
    return {name: case for table in tables for name, case in table.items()}
