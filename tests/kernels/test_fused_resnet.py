"""Tests of the inference-only ResNet kernels against unfused torch operators."""

from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from endec import Classifier
from endec.data.sources.phantom import generate_phantom
from endec.kernels import dispatch
from endec.kernels.fused_resnet import FusedResNet, FusedStem, FusedStridedConv, FusedWinogradConv


def make_conv_and_norm(seed, in_channels, out_channels, kernel_size, stride):
    torch.manual_seed(seed)
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding=kernel_size // 2, bias=False)
    norm = nn.BatchNorm2d(out_channels).eval()
    for tensor in (norm.weight, norm.bias, norm.running_mean):
        tensor.data.normal_()
    norm.running_var.uniform_(0.5, 2)
    return conv, norm


def run_with_threads(thread_count, layer, *inputs):
    original_thread_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        return layer(*inputs)
    finally:
        torch.set_num_threads(original_thread_count)


def spy_on_fused_resnet():
    return mock.patch.object(FusedResNet, "__call__", autospec=True, side_effect=FusedResNet.__call__)


def predict_on_machine(machine):
    """Return the pretrained ResNet's predictions for phantoms, and whether it ran the fused kernels."""
    rng = np.random.default_rng(0)
    images = [generate_phantom(label, rng) for label in ("glioma", "meningioma", "normal", "pituitary") * 4]
    with mock.patch.object(dispatch, "HOST_MACHINE", machine), spy_on_fused_resnet() as spy:
        predictions = Classifier.load("packaged_resnet", device="cpu").predict(images)
    return predictions, spy.called


@pytest.fixture(scope="module")
def x86_result():
    return predict_on_machine("x86_64")


@pytest.fixture(scope="module")
def arm_result():
    return predict_on_machine("arm64")


@given(
    channels=st.sampled_from([(32, 32), (64, 32), (128, 64), (256, 32)]),
    batch_size=st.integers(1, 3),
    height=st.integers(1, 23),
    width=st.integers(1, 23),
    has_residual=st.booleans(),
    thread_count=st.integers(1, 3),
    seed=st.integers(0, 1000),
)
def test_fused_winograd_conv_matches_reference(channels, batch_size, height, width, has_residual, thread_count, seed):
    in_channels, out_channels = channels
    conv, norm = make_conv_and_norm(seed, in_channels, out_channels, kernel_size=3, stride=1)
    x = torch.randn(batch_size, in_channels, height, width)
    expected = norm(conv(x))
    residual = None
    if has_residual:
        residual = torch.randn(batch_size, out_channels, height, width)
        expected = expected + residual
    actual = run_with_threads(thread_count, FusedWinogradConv(conv, norm), x, residual)
    torch.testing.assert_close(actual, expected.relu(), atol=3e-4, rtol=1e-4)


@given(
    channels=st.sampled_from([(32, 32), (64, 128)]),
    kernel_size=st.sampled_from([1, 3]),
    height=st.integers(1, 23),
    width=st.integers(1, 23),
    relu=st.booleans(),
    thread_count=st.integers(1, 3),
    seed=st.integers(0, 1000),
)
def test_fused_strided_conv_matches_reference(channels, kernel_size, height, width, relu, thread_count, seed):
    in_channels, out_channels = channels
    conv, norm = make_conv_and_norm(seed, in_channels, out_channels, kernel_size, stride=2)
    x = torch.randn(2, in_channels, height, width)
    expected = norm(conv(x))
    if relu:
        expected = expected.relu()
    actual = run_with_threads(thread_count, FusedStridedConv(conv, norm, relu=relu), x)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@given(
    batch_size=st.integers(1, 3),
    out_height=st.integers(1, 15),
    out_width=st.integers(1, 15),
    thread_count=st.integers(1, 3),
    seed=st.integers(0, 1000),
)
def test_fused_stem_matches_reference(batch_size, out_height, out_width, thread_count, seed):
    conv, norm = make_conv_and_norm(seed, 1, 64, kernel_size=7, stride=2)
    x = torch.randn(batch_size, 1, 4 * out_height, 4 * out_width)
    expected = F.max_pool2d(norm(conv(x)), 3, stride=2, padding=1).relu()
    actual = run_with_threads(thread_count, FusedStem(conv, norm), x)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_pretrained_resnet_is_fused_on_x86(x86_result):
    _, is_fused = x86_result
    assert is_fused


def test_pretrained_resnet_is_not_fused_on_arm(arm_result):
    _, is_fused = arm_result
    assert not is_fused


def test_pretrained_resnet_fused_predictions_match_reference(x86_result, arm_result):
    actual, _ = x86_result
    expected, _ = arm_result
    assert actual[["label", "status"]].equals(expected[["label", "status"]])
    np.testing.assert_allclose(actual.filter(like="p_"), expected.filter(like="p_"), atol=1e-4)


def test_classifier_does_not_fuse_trainable_network(monkeypatch):
    monkeypatch.setattr(dispatch, "HOST_MACHINE", "x86_64")
    classifier = Classifier.load("packaged_resnet", device="cpu")
    classifier.predict([generate_phantom("normal", np.random.default_rng(0))] * 16)
    with spy_on_fused_resnet() as spy:
        classifier.model.net(torch.rand(1, 1, 224, 224))
    spy.assert_not_called()
