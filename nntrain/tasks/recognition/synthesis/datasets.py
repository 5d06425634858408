"""Training batches and held-out datasets of synthesized lines."""

from weakref import WeakKeyDictionary

import numpy as np

from nntrain.data.augmentation import Augmentation
from nntrain.data.batches import Batch
from nntrain.data.datasets import Dataset, LineDataset
from nntrain.data.labels import encode_labels, to_string_array
from nntrain.nn.losses.ctc import LineSpan
from nntrain.preprocessing.glyph_style import GlyphStyle
from nntrain.preprocessing.line import LinePreprocessor
from nntrain.preprocessing.line_format import LineImage
from nntrain.preprocessing.preprocessor import Preprocessor
from nntrain.tasks.recognition.line_batches import CanvasLayout, LineBatchOptions, create_line_batch
from nntrain.tasks.recognition.synthesis.glyph_bank import GlyphBank
from nntrain.tasks.recognition.synthesis.layout import LineSynthesizer
from nntrain.tasks.recognition.synthesis.rendering import render_canvas
from nntrain.utils.rng import RandomStream, create_rng

# The default for training. Held-out lines always use it, so that runs are comparable.
SYNTHESIS_AUGMENTATION = {"scale": 0.2, "shear": 0.4, "shift": 0.08, "elastic": 0.03}
# A held-out split gets one line per character, within these bounds.
MIN_HELD_OUT_LINES = 20
MAX_HELD_OUT_LINES = 1_000
# The canvas of held-out lines is fixed too, whatever the network's input width and stride.
HELD_OUT_CANVAS_ASPECT = 24
HELD_OUT_STRIDE = 4

_glyph_banks: WeakKeyDictionary[Dataset, GlyphBank] = WeakKeyDictionary()


def get_glyph_style(preprocessor: Preprocessor) -> GlyphStyle | None:
    """Return the style of a recognizer's training characters, or None if it uses real lines."""
    assert isinstance(preprocessor, LinePreprocessor)
    character_preprocessor = preprocessor.character_preprocessor
    return None if character_preprocessor is None else character_preprocessor.style


def get_glyph_bank(dataset: Dataset, style: GlyphStyle) -> GlyphBank:
    """Return a dataset's glyph bank, which is cached for the gradient check and for training."""
    if dataset not in _glyph_banks:
        _glyph_banks[dataset] = GlyphBank(dataset, style)
    return _glyph_banks[dataset]


def synthesize_batch(bank: GlyphBank, options: LineBatchOptions, step: int) -> Batch:
    """Return the batch of a training step, with new random lines."""
    synthesizer = LineSynthesizer(
        bank=bank,
        indices_by_class=bank.weighted_indices_by_class,
        layout=options.layout,
        augmentation=options.augmentation,
    )
    rng = create_rng(options.seed, RandomStream.ORDER, step)
    canvases = [synthesizer.sample_lines(rng) for _ in range(options.batch_size)]
    stride = options.layout.stride
    spans = []
    for canvas_index, lines in enumerate(canvases):
        for line in lines:
            columns = slice(line.start // stride, line.stop // stride)
            target = options.codec.encode(synthesizer.get_text(line))
            spans.append(LineSpan(canvas_index, columns, target))
    return create_line_batch(
        options, step, spans, lambda index, rng: render_canvas(synthesizer, canvases[index], rng)
    )


def synthesize_held_out_lines(characters: Dataset, style: GlyphStyle, height: int) -> LineDataset:
    """Synthesize lines from a split's characters. The same characters always give the same lines.

    A line counts as seen in training if any of its characters was.
    """
    characters = characters.select(np.argsort(characters.hashes, kind="stable"))
    bank = GlyphBank(characters, style)
    synthesizer = LineSynthesizer(
        bank=bank,
        indices_by_class=bank.indices_by_class,
        layout=CanvasLayout(
            height=height, width=HELD_OUT_CANVAS_ASPECT * height, stride=HELD_OUT_STRIDE
        ),
        augmentation=Augmentation.model_validate(SYNTHESIS_AUGMENTATION),
    )
    line_count = min(MAX_HELD_OUT_LINES, max(MIN_HELD_OUT_LINES, len(characters)))
    samples: list[tuple[LineImage]] = []
    texts = []
    seen = []
    while len(samples) < line_count:
        rng = create_rng(0, RandomStream.METRICS, len(samples))
        lines = synthesizer.sample_lines(rng)
        canvas = render_canvas(synthesizer, lines, rng)
        for line in lines[: line_count - len(samples)]:
            pixels = (255 * canvas[:, line.start : line.stop]).astype(np.uint8)
            samples.append((LineImage(pixels),))
            texts.append(synthesizer.get_text(line))
            seen.append(any(characters.seen[glyph.glyph_index] for glyph in line.glyphs))

    classes, labels = encode_labels(to_string_array(texts))
    # The lines have no identity outside this dataset, so their indices stand in for hashes.
    hashes = np.arange(line_count, dtype=np.uint64)
    return LineDataset(
        x=np.fromiter(samples, object, line_count),
        classes=tuple(classes),
        row_indices=np.arange(line_count),
        labels=labels,
        names=to_string_array([f"synthesized line {index + 1}" for index in range(line_count)]),
        hashes=hashes,
        duplicate_ids=hashes,
        target_hashes=hashes,
        seen=np.array(seen),
    )
