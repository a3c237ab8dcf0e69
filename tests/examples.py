"""A call of every operator, for the contract tests.

Beside each family's tests, `calls.py` has a dict `EXAMPLES`. Its keys are operators' paths, to
which more examples of one operator add "/" and a word.
"""

import importlib
from dataclasses import dataclass, field
from pathlib import Path

from support.images import picture

IMAGES = [picture(24 + 5 * seed, 31 - 3 * seed, seed=seed) for seed in range(3)]


@dataclass
class Example:
    """
    Attributes:
        inputs: for each input three samples, of different shapes if the operator allows it.
        arguments: with a `seed` if the operator is random.
        layout: of the first input.
        kernel: the name of the .cu file that must run on a GPU, if any.
        tolerance: between the kernels and the torch code: 1 if a few levels may be off by one.
            For floats it is both an absolute bound and a share of each value.
        refuses_empty: whether an empty first input is an error, which must then name the sample.
        emptied: the inputs that must be empty together.
    """

    inputs: list
    arguments: dict = field(default_factory=dict)
    layout: str | None = None
    kernel: str | None = None
    tolerance: float = 0
    refuses_empty: bool = False
    emptied: tuple = (0,)
    uses_batch_maxima: bool = False


def collect():
    tests = Path(__file__).parent
    names = [".".join(path.relative_to(tests).parent.parts) for path in tests.rglob("calls.py")]
    tables = [importlib.import_module(f"{name}.calls").EXAMPLES for name in sorted(names)]
    return {name: example for table in tables for name, example in table.items()}
