"""DALI's dynamic mode: operators that are called like functions, without a pipeline."""
