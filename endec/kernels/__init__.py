"""Fused CPU operators, which fall back to unfused torch operators on other devices and unsupported inputs.

`dispatch` selects the implementation, `fused` and `fused_resnet` launch the numba kernels, and `reference` defines
their expected results. Importing this package does not import numba.
"""

from endec.kernels.dispatch import X86_MACHINES, can_fuse, conv_pool_relu, disable_fused_kernels

__all__ = ["X86_MACHINES", "can_fuse", "conv_pool_relu", "disable_fused_kernels"]
