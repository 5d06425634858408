"""Properties of a character's shape that can be inferred from its label."""


def is_plain_character(label: str) -> bool:
    """Return whether `label` is one ASCII digit or letter.

    Such a character has no separate parts side by side, and no frame around other strokes.
    """
    return len(label) == 1 and label.isascii() and label.isalnum()
