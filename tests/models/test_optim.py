import numpy as np
import pytest
import torch

from endec.models.optim import Adamax, KerasRMSprop, Muon


@pytest.mark.parametrize("options", [{}, {"betas": (0.5, 0.9), "eps": 1e-3}, {"maximize": True}])
def test_adamax_equals_torch_adamax(options):
    results = []
    for cls in (Adamax, torch.optim.Adamax):
        torch.manual_seed(0)
        parameters = [torch.randn(shape, requires_grad=True) for shape in ((40, 33), (7,), (3,))]
        groups = [{"params": parameters[:1], "weight_decay": 0.0134}, {"params": parameters[1:], "lr": 0.1}]
        optimizer = cls(groups, **options)
        for step in range(20):
            for parameter in parameters:
                parameter.grad = torch.randn_like(parameter)
            if step % 2:
                parameters[-1].grad = None
            optimizer.step()
        results.append((parameters, optimizer.state_dict()["state"]))
    torch.testing.assert_close(*results, atol=0, rtol=0)


def test_rmsprop_has_epsilon_inside_square_root():
    parameter = torch.nn.Parameter(torch.zeros(1))
    parameter.grad = torch.tensor([1e-5])
    KerasRMSprop([parameter], 1e-3).step()
    assert parameter.item() == pytest.approx(-1e-3 * 1e-5 / np.sqrt(0.1 * 1e-10 + 1e-7))


@pytest.mark.parametrize("kernel_shape", [(8, 6, 3, 3), (40, 6, 1, 1)])
def test_muon_matches_torch_optimizers(kernel_shape):
    torch.manual_seed(0)
    parameters = [torch.randn(shape, requires_grad=True) for shape in (kernel_shape, (8, 3, 3, 3), (5, 7))]
    initial_kernel = parameters[0].detach().flatten(1).clone()
    references = [parameter.detach().flatten(1).clone().requires_grad_() for parameter in parameters]
    options = {"lr": 0.01, "weight_decay": 0.1}
    optimizers = [
        Muon(parameters, **options),
        torch.optim.Muon(references[:1], adjust_lr_fn="match_rms_adamw", **options),
        torch.optim.AdamW(references[1:], **options),
    ]
    for _ in range(4):
        for parameter, reference in zip(parameters, references, strict=True):
            parameter.grad = torch.randn_like(parameter)
            reference.grad = parameter.grad.flatten(1).clone()
        for optimizer in optimizers:
            optimizer.step()
    # torch's Muon computes in bfloat16.
    assert (parameters[0].flatten(1) - references[0]).norm() < 0.03 * (references[0] - initial_kernel).norm()
    for parameter, reference in zip(parameters[1:], references[1:], strict=True):
        assert torch.allclose(parameter.flatten(1), reference)


def run_muon_step(shapes, **options):
    torch.manual_seed(0)
    parameters = [torch.zeros(shape, requires_grad=True) for shape in shapes]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    Muon(parameters, **options).step()
    return parameters


@pytest.mark.parametrize("dense", [False, True])
def test_muon_dense_option_selects_large_dense_layers(dense):
    parameters = run_muon_step([(128, 1024), (4, 128)], lr=1, dense=dense)
    # AdamW's first step moves every weight by the learning rate.
    is_adamw_update = [parameter.abs().median().item() == pytest.approx(1, abs=1e-3) for parameter in parameters]
    assert is_adamw_update == [not dense, True]


def test_muon_bfloat16_option_rounds_only_large_kernels():
    shapes = [(128, 128, 3, 3), (128, 64, 3, 3)]
    large_kernel, small_kernel = run_muon_step(shapes, bfloat16=True)
    expected_large_kernel, expected_small_kernel = run_muon_step(shapes, bfloat16=False)
    assert 0 < (large_kernel - expected_large_kernel).norm() < 0.05 * expected_large_kernel.norm()
    assert small_kernel.equal(expected_small_kernel)
