"""Random operators, and the generators that they draw from."""

from torchdali._dynamic.rng import RNG, get_default_rng, set_seed

__all__ = ["RNG", "get_default_rng", "set_seed"]
