"""Preprocessors, which convert raw samples to a network's input.

A preprocessor is fitted once, stored in the checkpoint and applied unchanged in prediction.

- `preprocessor` defines the interface. `table`, `photo`, `glyph`, `signature` and `line` implement
  it, and `registry` lists them.
- `autodetect` chooses a class and fits it. `normalization_fitting` completes it once the training
  split is known. Prediction needs neither module.
- `background`, `foreground`, `ruling_lines` and `line_segmentation` locate writing in an image.

Functions marked `@traceable` also run on symbolic arrays during ONNX export, so they are limited
to the NumPy subset that `nntrain.tracing` describes. There, each `if` on an image's values or size
duplicates the rest of its function in the graph. This is why some conditions are combined with
`&`, `|` or `np.where`.
"""
