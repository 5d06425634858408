"""Files in unsupported formats are identified."""

from pathlib import Path

import pytest

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.h5", LFS_POINTER, "git lfs pull"),
        ("a.png", LFS_POINTER, "git lfs pull"),
        ("a.arff", b"% a comment\n\n@RELATION iris\n@DATA\n1,2,a\n", "ARFF"),
        ("a.txt", b"1 1:0.5 7:1\n-1 2:0.25 3:1\n", "libsvm"),
        ("a.mat", b"# Created by Octave 9\n# name: X\n", "save -v7"),
        ("a.xlsx", b"PK\3\4" + bytes(26) + b"[Content_Types].xml", "CSV UTF-8"),
        ("a.pdf", b"%PDF-1.4\n", "pdftoppm"),
    ],
)
def test_error_names_the_format_or_the_fix(cli, name, content, message):
    Path(name).write_bytes(content)
    assert message in cli.run_error("inspect", name)
    assert message in cli.run_error("eval", "--checkpoint", name)
