"""Recognition of unsupported file formats that users often pass as data."""

import re

_SAVE_AS_CSV = "save it as 'CSV UTF-8'"
# A regular expression for the start of a file, and the format's description with the fix.
_SIGNATURES = {
    rb"version https://git-lfs": "a Git LFS pointer, not the file itself; run: git lfs pull",
    rb"%PDF-": "a PDF; convert its pages to images, for example with: pdftoppm -png FILE page",
    rb"(?s)PK\x03\x04.*(xl/work|Content_Types|opendoc)": (
        f"an Office file, such as .xlsx; {_SAVE_AS_CSV}"
    ),
    rb"\xd0\xcf\x11\xe0": f"a legacy Office file; {_SAVE_AS_CSV}",
    rb"(?i)(\s|%.*\n)*+@relation": f"an ARFF file; {_SAVE_AS_CSV}, for example with Weka",
    rb"# Created by Octave|# name: .*\s+# type: ": (
        "in Octave's text format; in Octave, use: save -v7"
    ),
    rb"\S+( qid:\d+)?( +\d+:[-+.\deE]+){2}": (
        f"in libsvm format; {_SAVE_AS_CSV}, with one column per feature"
    ),
    rb"\x80[\x02-\x05]": "a pickle, which is never loaded; save its arrays with numpy.savez",
}


def describe_unsupported_format(first_bytes: bytes) -> str | None:
    """Return a phrase that completes "the file is ...", or None if no signature matches."""
    for signature, description in _SIGNATURES.items():
        if re.match(signature, first_bytes):
            return description
    return None
