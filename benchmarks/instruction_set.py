"""Restriction of every library to the same CPU instructions."""

import os
import platform
import tempfile
from pathlib import Path

AVX2_ENVIRONMENT = {
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    # The second flag disables YNNPACK, which ignores the first and exceeds AVX2's peak throughput.
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2 --xla_cpu_experimental_ynn_fusion_type=",
}


def configure_instruction_set():
    """Restrict x86 to AVX2 unless ISA is `native`. Call this before NumPy is imported."""
    instruction_set = os.environ.get("ISA", "avx2")
    # With a single cache, PyTorch reuses kernels compiled for other instructions, and crashes.
    cache_directory = Path(tempfile.gettempdir(), f"nntrain-inductor-{instruction_set}")
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache_directory)
    if instruction_set == "native":
        for name in (*AVX2_ENVIRONMENT, "OPENBLAS_L2_SIZE"):
            os.environ.pop(name, None)
    elif platform.machine() in ("x86_64", "AMD64"):
        os.environ.update(AVX2_ENVIRONMENT)
