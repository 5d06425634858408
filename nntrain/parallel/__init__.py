"""Parallel execution.

- `pool`: data parallelism, in which several workers compute shards of one step.
- `jobs`: task parallelism, in which processes run independent jobs such as folds or trials.
- `mpi`: collective operations between the ranks of a multi-node run.
"""
