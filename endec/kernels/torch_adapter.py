"""The private torch attributes that kernel dispatch reads, for which torch has no public equivalent.

If a torch release removes one, its predicate returns True. That selects the unfused implementation, which is slower
but always correct.
"""

import torch
from torch import nn
from torch.nn.modules import module as torch_module


def has_hooks(module: nn.Module) -> bool:
    """Return whether `module` has a forward or backward hook, or a global forward hook is registered.

    The fused kernels read the parameters without calling the module, so they would skip its hooks. torch has public
    functions to register hooks, but none to list them.
    """
    try:
        return bool(
            module._forward_hooks
            or module._forward_pre_hooks
            or module._backward_hooks
            or module._backward_pre_hooks
            or torch_module._global_forward_hooks
            or torch_module._global_forward_pre_hooks
        )
    except AttributeError:
        return True


def is_func_transform_active() -> bool:
    """Return whether the caller runs inside a `torch.func` transform, such as `grad` or `vmap`.

    The transforms pass wrapper tensors that have the type `Tensor` but no storage that a kernel could read.
    """
    try:
        return torch._C._are_functorch_transforms_active()
    except AttributeError:
        return True
