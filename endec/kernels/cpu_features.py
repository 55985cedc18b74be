"""The instruction sets of numba's target CPU, and the vector sizes that follow from them."""

from numba.core import config
from numba.core.codegen import get_host_cpu_features

_CPU_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
HAS_BFLOAT16 = "+avx512bf16" in _CPU_FEATURES

# Sized so that the accumulators of a matrix product, or the nine vectors of a 3x3 patch, fit in registers.
LANES = 32 if "+avx512f" in _CPU_FEATURES else 8  # Floats per vector.
BLOCK_ROWS = 12  # Rows of a matrix product that are accumulated together.
