"""Iterators that give a pipeline's outputs as JAX arrays, and JAX functions as operators."""

from torchdali.plugin.jax import fn
from torchdali.plugin.jax.iterator import DALIGenericIterator, data_iterator

__all__ = ["DALIGenericIterator", "data_iterator", "fn"]
