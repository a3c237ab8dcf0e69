"""The base class of operators that add a kernel to a chain."""

from collections.abc import Callable
from typing import Any, ClassVar

from torchdali._graph.call import Call
from torchdali._graph.operator import Operator
from torchdali._kernels.chain import Chain
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred


class ChainOperator(Operator):
    """An operator whose kernel runs late, in one launch with all other branches that use it."""

    inputs: ClassVar[tuple[str, ...]] = ("images",)
    extends_deferred = True
    samplewise = True
    sample_rank: ClassVar[int | None] = 3
    # The layouts that it takes, if not all. Samples without one get the first of their rank.
    layouts: ClassVar[tuple[str, ...]] = ()
    # Takes the call, the first input as a chain, and any other inputs. It adds the kernels.
    transform: ClassVar[Callable[..., Any]]

    def _run_on_chain(self, call: Call, data: Batch | Deferred, *others: Batch) -> Any:
        return self.transform(call, self.chain(call, data), *others)

    # An operator that needs its input as it came has a `run` of its own instead.
    run: ClassVar[Callable[..., Any]] = _run_on_chain

    def chain(self, call: Call, data: Batch | Deferred) -> Chain:
        chain = Chain.of(data, call.workspace)
        if not self.layouts or data.layout in self.layouts:
            return chain
        fitting = [layout for layout in self.layouts if len(layout) == data.ndim]
        if data.layout or not fitting:
            found = f"the layout {data.layout!r}" if data.layout else f"{data.ndim}-D samples"
            raise ValueError(f"expected one of the layouts {', '.join(self.layouts)}, got {found}")
        return chain.reshape(chain.shapes, fitting[0])
