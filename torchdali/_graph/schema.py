"""What an operator says about itself. Nodes, calls and the engine know no more of it."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

from torch import nn

from torchdali._graph.registry import function_path

Groups = Sequence[Sequence[str]]


class Schema(nn.Module):
    """The arguments that all operators have, and the traits that each may override."""

    device: Literal["cpu", "gpu", "mixed"] | None = None
    name: str | None = None
    seed: int | None = None
    preserve: bool = False
    bytes_per_sample_hint: int | Sequence[int] = 0

    inputs: ClassVar[tuple[str, ...]] = ("input",)
    optional_inputs: ClassVar[tuple[str, ...]] = ()
    # Their names, unless `output_count` depends on the arguments.
    outputs: ClassVar[tuple[str, ...]] = ("output",)
    # Whether the last of `inputs` may be given any number of times more.
    variadic: ClassVar[bool] = False
    # How many leading inputs decide the device, if not all. The rest arrive where they are.
    data_inputs: ClassVar[int | None] = None
    # Whether its inputs only describe what to make, so that NumPy arrays are constants for it.
    generates: ClassVar[bool] = False
    # Arguments that may be given by position.
    positional: ClassVar[tuple[str, ...]] = ()
    # The next five add to those of the base classes.
    # Old argument names, each with its new name, or None if it is among `ignored_arguments`.
    former_arguments: ClassVar[dict[str, str | None]] = {}
    ignored_arguments: ClassVar[Sequence[str]] = ()
    # Groups of arguments, by how many of each group may be given.
    at_most_one_of: ClassVar[Groups] = ()
    exactly_one_of: ClassVar[Groups] = ()
    all_or_none_of: ClassVar[Groups] = ()
    # Defaults of the function in `fn` that differ from those of the class.
    function_defaults: ClassVar[dict[str, Any]] = {}
    devices: ClassVar[tuple[str, ...]] = ("cpu", "gpu")
    # Whether inputs are brought to the operator's device before `run`.
    moves_inputs: ClassVar[bool] = True
    # Whether `run` takes a Deferred as its first input, which is what fuses operators.
    extends_deferred: ClassVar[bool] = False
    # Whether `run` needs no more of its first input than a Deferred knows: shapes, type, layout.
    reads_structure_only: ClassVar[bool] = False
    # Whether it takes a share of its first input that no other branch of its conditional takes.
    shares_input: ClassVar[bool] = False
    # Whether it must see one batch at a time and in order, because it runs the user's code.
    is_ordered: ClassVar[bool] = False
    # Whether its values depend on how many samples there are, so that a branch needs its own.
    counts_samples: ClassVar[bool] = False
    is_random: ClassVar[bool] = False
    # Whether batches may be run together: no sample's result depends on the others, except through
    # `Call.batch_maxima`.
    samplewise: ClassVar[bool] = False
    # Whether `run` calls that, so that it must get all the samples of a batch at once.
    uses_batch_maxima: ClassVar[bool] = False
    # Whether they may even if it is not samplewise, because it goes by `Call.batches`.
    keeps_batches_apart: ClassVar[bool] = False
    # In an eager call, a tensor with more dimensions than this is a batch.
    sample_rank: ClassVar[int | None] = None

    # What errors call it, if it is not a function in `fn`.
    known_as: ClassVar[str] = ""

    registered_as: ClassVar[str] = ""
    # `Operator` gives these two their types, which are of modules that build on this one.
    fields: ClassVar[dict[str, Any]]
    run: ClassVar[Callable[..., Any]]

    def title(self) -> str:
        return self.known_as or f"fn.{function_path(self.registered_as or type(self).__name__)}"

    def has(self, *names: str) -> bool:
        """Whether any of these arguments was given."""
        return not vars(self).keys().isdisjoint(names)

    def given_arguments(self) -> dict[str, Any]:
        """Those from which the constructor makes this operator again."""
        return {name: getattr(self, name) for name in self.fields if self.has(name)}

    def check(self) -> None:
        """Raise ``ValueError`` if the arguments do not go together."""

    def is_samplewise(self, input_count: int) -> bool:
        return self.samplewise

    def can_combine(self, input_count: int) -> bool:
        return self.keeps_batches_apart or self.is_samplewise(input_count)

    def can_divide(self, input_count: int) -> bool:
        """Whether it may get a batch a few samples at a time."""
        return self.is_samplewise(input_count) and not self.uses_batch_maxima

    def extends(self, position: int) -> bool:
        """Whether that input may be a ``Deferred``."""
        return position == 0 and self.extends_deferred

    def wants_gpu(self) -> bool:
        """Whether it uses the GPU even if its outputs are on the host."""
        return False

    def output_count(self) -> int:
        return len(self.outputs)

    def returns_list(self) -> bool:
        return self.output_count() > 1
