"""Heuristics that infer the options that a training source leaves unset.

They run in `init`, `fit` and `inspect`. The result is a `Source` with explicit options, which is
stored with the model and applied to later sources by `nntrain.data.source_opening`.
"""
