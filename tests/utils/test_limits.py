"""An input that exceeds a limit is rejected before it can exhaust memory."""

import struct
import sys
import zipfile
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support.configs import create_tiny_config, write_config
from tests.support.processes import spawn_process

MEMORY_LIMITED_SCRIPT = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
from nntrain.cli import main
main()
"""


def write_text(name, content):
    Path(name).write_text(content)
    return name


def write_alias_bomb():
    """Write nine short YAML lines that expand to a billion values."""
    lines = []
    for level in range(9):
        item = f"*a{level - 1}" if level > 0 else "x"
        lines.append(f"a{level}: &a{level} [{', '.join([item] * 10)}]")
    return write_text("config.yaml", "\n".join(lines))


def encode_png_chunk(chunk_type, data):
    checksum = zlib.crc32(chunk_type + data)
    return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", checksum)


def write_oversized_png():
    header = encode_png_chunk(b"IHDR", struct.pack(">IIBBBBB", 12_000, 12_000, 8, 2, 0, 0, 0))
    pixels = encode_png_chunk(b"IDAT", zlib.compress(b"\0"))
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + pixels)
    return "a.png"


def write_oversized_zip_member():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a/a.png", b"x")
        archive.getinfo("a/a.png").file_size = 2**31 - 1
    return "a.zip"


def write_oversized_npz():
    with zipfile.ZipFile("a.npz", "w") as archive, archive.open("x.npy", "w") as member:
        header = {"descr": "|u1", "fortran_order": False, "shape": (10**6, 10**6)}
        np.lib.format.write_array_header_1_0(member, header)
    return "a.npz"


def write_oversized_hdf5():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", (10**6, 10**6), "f4", chunks=(100, 100))
    return "a.h5"


def write_oversized_idx():
    Path("a.idx").write_bytes(struct.pack(">HBB3I", 0, 8, 3, 60_000, 60_000, 60_000))
    return "a.idx"


def write_tiny_config(**sections):
    return write_config(create_tiny_config(**sections))


# For each expected message, the function that writes the input.
INPUT_WRITERS = {
    "larger than 1,048,576 bytes": lambda: write_text("config.yaml", "#" * 2**21),
    "nested more than 20 levels deep": lambda: write_text("config.yaml", "[" * 30 + "]" * 30),
    "nest": lambda: write_text("config.yaml", "[" * 100_000),
    "more than 100,000 values": write_alias_bomb,
    "contains more than 100,000": lambda: write_text("config.yaml", "[" + "1," * 400_000 + "]"),
    "at most 200 items": lambda: write_tiny_config(model={"layers": ["relu"] * 201}),
    "parameters on batches of 32 needs about": lambda: write_tiny_config(
        model={"layers": [{"dense": 200_000}]}
    ),
    "images needs about": lambda: write_tiny_config(data={"shape": [9000, 9000]}),
    "more than 120,000,000 pixels": write_oversized_png,
    "unpacks to more than": write_oversized_zip_member,
    "x.npy declares": write_oversized_npz,
    "/x declares": write_oversized_hdf5,
    "it declares": write_oversized_idx,
    "characters long": lambda: write_text("a.csv", "1," * 2**24),
}


@pytest.mark.skipif(sys.platform != "linux", reason="limits memory with RLIMIT_AS")
@pytest.mark.parametrize("expected_message", INPUT_WRITERS)
def test_rejects_oversized_input_within_2_gb_of_memory(expected_message):
    path = str(INPUT_WRITERS[expected_message]())
    command = "fit" if path.endswith(".yaml") else "inspect"
    process = spawn_process(command, path, program=[sys.executable, "-c", MEMORY_LIMITED_SCRIPT])
    _, stderr = process.communicate(timeout=60)
    assert process.returncode == 2, stderr
    assert expected_message in stderr
