"""Tests of `conv_pool_relu` against unfused torch operators."""

import os
import textwrap

import pytest
import torch
import torch.nn.functional as F
from helpers import run_python
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from endec.kernels import conv_pool_relu, disable_fused_kernels


def apply_unfused(x, conv):
    return F.max_pool2d(conv(x.expand(-1, conv.in_channels, -1, -1)).relu(), 2)


def is_fused(output):
    return type(output.grad_fn).__name__ == "ConvPoolReluFunctionBackward"


def compute_output_and_gradients(function, x, conv, grad_output):
    inputs = [conv.weight, conv.bias]
    if x.requires_grad:
        inputs.append(x)
    output = function(x, conv)
    return output, *torch.autograd.grad(output, inputs, grad_output)


@pytest.fixture
def conv():
    return nn.Conv2d(3, 32, 3)


@pytest.fixture
def images():
    return torch.rand(2, 1, 9, 9)


@given(
    channels=st.sampled_from([(1, 32), (1, 64), (3, 32), (32, 32), (32, 64), (64, 128)]),
    batch_size=st.integers(1, 3),
    height=st.integers(4, 33),
    width=st.integers(4, 33),
    padding=st.integers(0, 1),
    distribution=st.sampled_from(["normal", "binary", "zero"]),
    thread_count=st.integers(1, 3),
    seed=st.integers(0, 1000),
)
def test_conv_pool_relu_matches_reference(
    channels, batch_size, height, width, padding, distribution, thread_count, seed
):
    torch.manual_seed(seed)
    in_channels, out_channels = channels
    conv = nn.Conv2d(max(in_channels, 3), out_channels, 3, padding=padding)
    x = torch.randn(batch_size, in_channels, height, width)
    if distribution != "normal":  # With small integers every sum is exact, and many pooling windows have ties.
        x = x.round().clamp(0, 1) if distribution == "binary" else torch.zeros_like(x)
        conv.weight.data = (torch.randn_like(conv.weight) * 0.4).round()
        conv.bias.data = torch.randn_like(conv.bias).round()
    x.requires_grad_(in_channels > 3)
    grad_output = torch.randn_like(apply_unfused(x, conv))

    original_thread_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        actual = compute_output_and_gradients(conv_pool_relu, x, conv, grad_output)
        assert torch.get_num_threads() == thread_count
    finally:
        torch.set_num_threads(original_thread_count)

    expected = compute_output_and_gradients(apply_unfused, x, conv, grad_output)
    assert is_fused(actual[0])
    torch.testing.assert_close(actual, expected, atol=3e-4, rtol=1e-4)


@pytest.mark.parametrize("in_channels", [1, 32])
@given(row=st.integers(0, 9), column=st.integers(0, 9))
def test_conv_pool_relu_propagates_nan_input(in_channels, row, column):
    conv = nn.Conv2d(in_channels, 32, 3)
    x = torch.randn(1, in_channels, 10, 10)
    x[0, 0, row, column] = torch.nan
    output = conv_pool_relu(x, conv)
    output.sum().backward()
    assert output.isnan().any()
    assert output.isnan().equal(apply_unfused(x, conv).isnan())
    assert conv.weight.grad.isnan().any()


def test_conv_pool_relu_propagates_nan_gradient():
    conv = nn.Conv2d(32, 32, 3)
    x = torch.randn(1, 32, 8, 8, requires_grad=True)
    (conv_pool_relu(x, conv) * torch.nan).sum().backward()
    assert x.grad.isnan().any()
    assert conv.weight.grad.isnan().any()


@pytest.mark.parametrize("in_channels", [32, 64])
def test_conv_pool_relu_approximates_reference_in_bfloat16(in_channels):
    conv = nn.Conv2d(in_channels, 64, 3)
    x = torch.randn(2, in_channels, 21, 30)
    with torch.autocast("cpu", torch.bfloat16):
        output = conv_pool_relu(x, conv)
    assert is_fused(output)
    torch.testing.assert_close(output, apply_unfused(x, conv), atol=0.02, rtol=0)


def test_conv_pool_relu_does_not_reuse_referenced_buffer():
    conv = nn.Conv2d(32, 32, 3)
    x = torch.randn(1, 32, 12, 12)
    with torch.no_grad():
        view = conv_pool_relu(x, conv)[0]
        for _ in range(30):
            conv_pool_relu(-x, conv)
        torch.testing.assert_close(view, apply_unfused(x, conv)[0])


def test_conv_pool_relu_supports_double_backward():
    conv = nn.Conv2d(32, 32, 3)
    x = torch.randn(2, 32, 9, 9, requires_grad=True)

    def compute_second_order_gradient(function):
        (grad_input,) = torch.autograd.grad(function(x, conv).square().sum(), x, create_graph=True)
        return torch.autograd.grad(grad_input.square().sum(), conv.weight)

    actual = compute_second_order_gradient(conv_pool_relu)
    torch.testing.assert_close(actual, compute_second_order_gradient(apply_unfused), atol=1e-3, rtol=1e-4)


def test_conv_pool_relu_calls_forward_hook(images, conv):
    expected = apply_unfused(images, conv)
    hook_shapes = []
    with conv.register_forward_hook(lambda module, inputs, output: hook_shapes.append(output.shape)):
        torch.testing.assert_close(conv_pool_relu(images, conv), expected)
    assert hook_shapes == [(2, 32, 7, 7)]


def test_conv_pool_relu_falls_back_for_image_gradient(images, conv):
    assert not is_fused(conv_pool_relu(images.requires_grad_(), conv))


def test_conv_pool_relu_falls_back_for_unaligned_output_channels(images):
    assert not is_fused(conv_pool_relu(images, nn.Conv2d(3, 5, 3)))


def test_conv_pool_relu_falls_back_for_float64(images, conv):
    assert not is_fused(conv_pool_relu(images.double(), conv.double()))


def test_conv_pool_relu_falls_back_when_disabled_by_environment(images, conv, monkeypatch):
    monkeypatch.setenv("ENDEC_KERNELS", "0")
    assert not is_fused(conv_pool_relu(images, conv))


def test_conv_pool_relu_falls_back_without_private_torch_function(images, conv, monkeypatch):
    monkeypatch.delattr(torch._C, "_are_functorch_transforms_active")
    assert not is_fused(conv_pool_relu(images, conv))


def test_disable_fused_kernels_applies_only_within_context(images, conv):
    with disable_fused_kernels():
        assert not is_fused(conv_pool_relu(images, conv))
    assert is_fused(conv_pool_relu(images, conv))


def test_conv_pool_relu_supports_meta_device(images, conv):
    assert conv_pool_relu(images.to("meta"), conv.to("meta")).shape == (2, 32, 3, 3)


def test_conv_pool_relu_supports_torch_func(images, conv):
    gradient = torch.func.grad(lambda x: conv_pool_relu(x, conv).sum())(images)
    assert gradient.abs().sum() > 0


def test_conv_pool_relu_rejects_channel_mismatch():
    with pytest.raises(RuntimeError, match="channels"):
        conv_pool_relu(torch.rand(1, 64, 9, 9), nn.Conv2d(32, 32, 3))


def test_conv_pool_relu_runs_in_forked_loader_worker(conv):
    batches = torch.rand(2, 1, 1, 12, 12)
    expected = [conv_pool_relu(x, conv).detach() for x in batches]  # Starts the parent's OpenMP threads.
    loader = torch.utils.data.DataLoader(
        batches,
        batch_size=None,
        num_workers=1,
        collate_fn=lambda x: conv_pool_relu(x, conv).detach(),
        multiprocessing_context="fork",
    )
    torch.testing.assert_close(list(loader), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"stride": 2},
        {"dilation": 2},
        {"groups": 2},
        {"bias": False},
        {"padding": (0, 1)},
        {"padding": "same"},
        {"padding": 1, "padding_mode": "reflect"},
    ],
)
def test_conv_pool_relu_supports_nonstandard_convolution(options):
    conv = nn.Conv2d(32, 32, 3, **options)
    x = torch.randn(2, 32, 20, 20)
    torch.testing.assert_close(conv_pool_relu(x, conv), F.max_pool2d(conv(x), 2).relu())


def test_conv_pool_relu_runs_on_restricted_platform(tmp_path):
    """Emulate AVX2, an unwritable numba cache and macOS in one process, because each process recompiles the kernels."""
    code = textwrap.dedent("""
        import sys
        from unittest import mock

        import numba
        import torch

        with mock.patch.object(sys, "platform", "darwin"):
            import endec.kernels.compilation
        from endec.kernels import conv_pool_relu, cpu_features, reference

        torch.manual_seed(0)
        torch.set_num_threads(1)
        for in_channels in (3, 16):
            conv = torch.nn.Conv2d(in_channels, 24, 3)
            x = torch.randn(2, in_channels, 19, 30, requires_grad=in_channels > 3)
            inputs = [tensor for tensor in (conv.weight, conv.bias, x) if tensor.requires_grad]
            outputs = (conv_pool_relu(x, conv), reference.conv_pool_relu(x, conv.weight, conv.bias))
            assert "ConvPoolReluFunction" in type(outputs[0].grad_fn).__name__
            actual, expected = [(output, torch.autograd.grad(output.square().sum(), inputs)) for output in outputs]
            torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)
        print(cpu_features.LANES, torch.get_num_threads(), numba.threading_layer())
    """)
    regular_file = tmp_path / "file"
    regular_file.touch()
    environment = {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi",
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": str(regular_file / "cache"),
    }
    assert run_python(code, env=os.environ | environment).split() == ["8", "1", "workqueue"]
