"""Synthesizing text lines from images of single characters, as they appear on forms.

`layout.py` places the characters, `rendering.py` draws them from a `GlyphBank`, `form_cells.py` and
`degradation.py` add printed boxes and noise, and `datasets.py` makes batches and held-out lines.

Images are float32, with 0 for background and 1 for foreground. Lengths are in pixels unless a
comment relates them to the line height. The ranges of the random parameters describe the variety
of real forms, and are listed where they are drawn. The order of the draws is part of a seed's
result.
"""
