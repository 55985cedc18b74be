"""The optimizers by name. The papers' three have Keras's default settings."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, optim

_KERAS_EPSILON = 1e-7
_RMSPROP_DECAY = 0.9
_RMSPROP_UPDATE_RATE = 0.1  # 1 - _RMSPROP_DECAY, without its rounding error.
_SGD_MOMENTUM = 0.9

_MUON_MOMENTUM = 0.95
_MUON_UPDATE_RATE = 0.05  # 1 - _MUON_MOMENTUM, without its rounding error.
_ADAMW_UPDATE_RMS = 0.2  # Muon's updates are scaled to this, so that both share one learning rate.
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_STEP_COUNT = 5
_MIN_NORM = 1e-12
_MIN_LARGE_KERNEL_SIZE = 2**17  # From this many weights, orthogonalization is a large part of a step.
_MAX_IMAGE_CHANNELS = 3


class KerasRMSprop(optim.Optimizer):
    """RMSprop with epsilon inside the square root. torch's steps up to 100 times further on small gradients."""

    def __init__(self, params: Iterable[Any], lr: float, weight_decay: float = 0) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Evaluate `closure`, if given, and update each parameter that has a gradient."""
        loss = closure() if closure else None
        for group in self.param_groups:
            parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
            if parameters:
                self._update_parameters(parameters, group["lr"], group["weight_decay"])
        return loss

    @torch.no_grad()
    def _update_parameters(self, parameters: list[Any], lr: float, weight_decay: float) -> None:
        """Apply one RMSprop update with coupled weight decay. On a GPU, each `foreach` operator is one kernel."""
        for parameter in parameters:
            if "mean_square" not in self.state[parameter]:
                self.state[parameter]["mean_square"] = torch.zeros_like(parameter)
        mean_squares = [self.state[parameter]["mean_square"] for parameter in parameters]
        gradients = torch._foreach_add([parameter.grad for parameter in parameters], parameters, alpha=weight_decay)
        torch._foreach_mul_(mean_squares, _RMSPROP_DECAY)
        torch._foreach_addcmul_(mean_squares, gradients, gradients, value=_RMSPROP_UPDATE_RATE)
        scales = torch._foreach_add(mean_squares, _KERAS_EPSILON)
        torch._foreach_rsqrt_(scales)
        torch._foreach_addcmul_(parameters, gradients, scales, value=-lr)


class Adamax(optim.Adamax):
    """torch's Adamax, with the same results and less Python work: one pass of `foreach` operators over all groups."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Evaluate `closure`, if given, and update each parameter that has a gradient."""
        if any(group[name] for group in self.param_groups for name in ("maximize", "capturable", "differentiable")):
            return super().step(closure)
        with torch.enable_grad():
            loss = closure() if closure else None
        groups = {
            parameter: group
            for group in self.param_groups
            for parameter in group["params"]
            if parameter.grad is not None
        }
        if groups:
            self._update_parameters(list(groups), list(groups.values()))
        return loss

    @torch.no_grad()
    def _update_parameters(self, parameters: list[Any], groups: list[Any]) -> None:
        """Apply one Adamax update. `groups` holds the parameter group of each of `parameters`."""
        states = [self.state[parameter] for parameter in parameters]
        gradients = []
        for parameter, group, state in zip(parameters, groups, states, strict=True):
            if not state:
                state["step"] = torch.tensor(0.0)
                state["exp_avg"] = torch.zeros_like(parameter)
                state["exp_inf"] = torch.zeros_like(parameter)
            weight_decay = group["weight_decay"]
            gradients.append(parameter.grad.add(parameter, alpha=weight_decay) if weight_decay else parameter.grad)
        steps = [state["step"] for state in states]
        averages = [state["exp_avg"] for state in states]
        infinity_norms = [state["exp_inf"] for state in states]
        torch._foreach_add_(steps, 1)
        torch._foreach_lerp_(averages, gradients, [1 - group["betas"][0] for group in groups])
        torch._foreach_mul_(infinity_norms, [group["betas"][1] for group in groups])
        magnitudes = torch._foreach_abs(gradients)
        torch._foreach_add_(magnitudes, [group["eps"] for group in groups])
        torch._foreach_maximum_(infinity_norms, magnitudes)
        step_sizes = [
            -group["lr"] / (1 - group["betas"][0] ** step_count)
            for group, step_count in zip(groups, map(float, steps), strict=True)
        ]
        torch._foreach_addcdiv_(parameters, averages, infinity_norms, step_sizes)


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Move all singular values of `matrix` close to 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:  # The transpose gives the same result from a smaller Gram matrix.
        return _orthogonalize(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    x = matrix / matrix.norm().clamp(min=_MIN_NORM)
    for _ in range(_NEWTON_SCHULZ_STEP_COUNT):
        gram = x @ x.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        x = torch.addmm(x, polynomial, x, beta=linear)
    return x


class Muon(optim.AdamW):
    """Muon (Jordan and others, 2024) for the hidden convolutions, and AdamW for the rest, at one learning rate.

    `torch.optim.Muon` accepts only matrices, and no other parameters beside them.

    Args:
        params: The parameters or parameter groups.
        dense: Whether large dense layers also get Muon's update.
        bfloat16: Whether the updates of large kernels are orthogonalized in bfloat16.
        **options: Arguments of `torch.optim.AdamW`.
    """

    def __init__(self, params: Any, *, dense: bool = False, bfloat16: bool = False, **options: Any) -> None:
        super().__init__(params, **options)
        self.dense = dense
        self.bfloat16 = bfloat16

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Evaluate `closure`, if given, update the kernels by Muon, and update the other parameters by AdamW."""
        loss = closure() if closure else None
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None and self._is_muon_parameter(parameter):
                    self._update_kernel(parameter, group["lr"], group["weight_decay"])
                    parameter.grad = None  # So that AdamW skips it.
        super().step()
        return loss

    def _is_muon_parameter(self, parameter: Tensor) -> bool:
        """Return whether `parameter` is the kernel of a hidden convolution or, with `dense`, of a large dense layer."""
        if parameter.ndim == 2:
            return self.dense and parameter.numel() >= _MIN_LARGE_KERNEL_SIZE
        return parameter.ndim == 4 and parameter.shape[1] > _MAX_IMAGE_CHANNELS

    @torch.no_grad()
    def _update_kernel(self, parameter: Any, lr: float, weight_decay: float) -> None:
        """Apply the orthogonalized Nesterov momentum, with decoupled weight decay."""
        state = self.state[parameter]
        if not state:
            state["step"] = torch.tensor(0.0)  # AdamW's `load_state_dict` requires it.
            state["momentum"] = torch.zeros_like(parameter)
        momentum = state["momentum"].lerp_(parameter.grad, _MUON_UPDATE_RATE)
        update = parameter.grad.lerp(momentum, _MUON_MOMENTUM).flatten(1)
        if self.bfloat16 and update.numel() >= _MIN_LARGE_KERNEL_SIZE:
            update = update.bfloat16()
        update = _orthogonalize(update)
        scale = _ADAMW_UPDATE_RMS * max(update.shape) ** 0.5
        parameter.mul_(1 - lr * weight_decay).sub_(update.reshape(parameter.shape), alpha=lr * scale)


OPTIMIZERS: dict[str, Callable[..., optim.Optimizer]] = {
    "adam": partial(optim.Adam, eps=_KERAS_EPSILON),
    "adamax": partial(Adamax, eps=_KERAS_EPSILON),
    "rmsprop": KerasRMSprop,
    "adamw": partial(optim.AdamW, eps=_KERAS_EPSILON),
    "muon": partial(Muon, eps=_KERAS_EPSILON, foreach=True),
    "sgd": partial(optim.SGD, momentum=_SGD_MOMENTUM),
}
FUSED_OPTIMIZERS = ("adam", "adamw")  # torch has a single kernel for their whole step.
