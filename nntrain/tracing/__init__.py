"""A tracer that converts NumPy preprocessing code to ONNX nodes.

The tracer lets one implementation of the preprocessing serve both training and the exported
model. It runs the code on symbolic values and records the operations.

Symbolic values
    A `SymbolicArray` has a name in the graph, a dtype and a rank, but no data. A dimension that
    depends on the input is None in `dims`, and a symbolic scalar in `shape`. Each operator and
    method appends ONNX nodes and returns a new symbolic value. A `@traceable` function is run
    with `np`, `len`, `min`, `max`, `int` and `float` replaced in its globals (see `namespace`).
    Calls without a symbolic argument go to NumPy, so their results become constants.

Branches
    Python needs a concrete bool for `if`, `and`, `or` and `not`. Converting a symbolic value
    raises `UndecidedCondition`, which aborts the innermost traceable function. That function is
    then run twice more, assuming once that the condition is true and once that it is false. The
    operations before the condition are replayed from a tape, so they are not emitted again. The
    nodes that each run adds become one branch of an `If` node, and the two return values are
    merged into its outputs (see `control_flow`).

    Branches merge only when the function returns, so code after a condition is recorded once per
    path that reaches it. To keep the graph small, combine conditions with `&` and `|`, and put
    branches in short functions.

Loops
    A Python loop is unrolled, so its length must not depend on the input. `trace_loop` records
    a body once as a `Loop` node, for a trip count that does.

Overrides
    A function that calls Pillow or SciPy, or assigns to array elements, cannot be traced.
    `register_override` supplies an equivalent that the tracer calls instead.

Unsupported functions, arguments and index forms raise `UnsupportedOperationError`. The supported
ones differ from NumPy as follows:

- Floats are float32 and integers are int64. `**`, `@` and arithmetic on uint8 give float32, and
  nothing wraps around. `max`, `min`, `argmax`, `argmin` and `np.pad` compute in float32, so they
  are exact for integers up to 2**24.
- Arrays are immutable. `x += y` rebinds `x`; other references to the array do not see the change.
- Conditions on values cannot be checked while tracing. Indices must be in range, a symbolic slice
  step must be positive, and the indices of `np.add.reduceat` must be strictly increasing.
"""
