"""nonlin beside its rivals. Each module is a command: `python -m benchmarks.elementwise --help`."""

import os
import sys
from pathlib import Path

# These must be settled before any rival is imported.
sys.modules["openvino_telemetry"] = None
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

HELD_TO_AVX2 = os.environ.get("NONLIN_ISA") == "avx2"
if HELD_TO_AVX2:  # ONNX Runtime has no such switch, so it is left out
    os.environ.update(
        ATEN_CPU_CAPABILITY="avx2",
        # Its cache of graphs ignores the setting above.
        TORCHINDUCTOR_CACHE_DIR=str(Path(__file__).parents[1] / "build/inductor-avx2"),
        ONEDNN_MAX_CPU_ISA="AVX2",
        XLA_FLAGS="--xla_cpu_max_isa=AVX2",
        NPY_DISABLE_CPU_FEATURES="X86_V4 AVX512_ICL AVX512_SPR",
    )
