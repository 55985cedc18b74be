import sys

import pytest
import torch

from endec.errors import EndecError
from endec.inference.saliency import compute_grad_cam
from endec.models import EnDeC, MultilayerCNN, MultilayerWideCNN, StandardCNN, TimmModel
from endec.nets import create_network
from endec.nets.resnet import ResNet
from endec.nets.weight_loading import load_partial_state_dict

# The class, its options, its output count, and its parameter count where a paper or timm states it.
MODELS = {
    "endec": (EnDeC, {}, 4, 959_908),
    "standardized": (EnDeC, {"standardize": True, "dropout": 0.2}, 4, 959_908),
    "standard": (StandardCNN, {}, 1, 21_327_937),
    "multilayer": (MultilayerCNN, {}, 1, 22_148_417),
    "wide": (MultilayerWideCNN, {}, 2, 103_263_618),
    "resnet": (TimmModel, {"name": "resnet18"}, 4, 11_178_564),
    "transformer": (TimmModel, {"name": "test_vit"}, 4, None),
    "windowed_transformer": (TimmModel, {"name": "swin_tiny_patch4_window7_224"}, 4, None),
    "hybrid": (TimmModel, {"name": "mobilevit_xxs"}, 4, None),
}


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.fixture(scope="module", params=MODELS)
def model_name(request):
    return request.param


@pytest.fixture(scope="module")
def model(model_name):
    cls, options, _, _ = MODELS[model_name]
    torch.manual_seed(0)
    return cls(**options)


@pytest.fixture(scope="module")
def images(model):
    return torch.randint(256, (2, 1, model.net.size, model.net.size), dtype=torch.uint8)


def test_model_has_expected_output_and_parameter_counts(model_name, model, images):
    _, _, output_count, parameter_count = MODELS[model_name]
    assert model.eval()(images).shape == (2, output_count)
    assert parameter_count in (None, count_parameters(model))


def test_forward_is_equal_for_uint8_grayscale_and_rgb(model, images):
    expected = model.eval()(images)
    torch.testing.assert_close(model(images / 255), expected)
    torch.testing.assert_close(model(images.repeat(1, 3, 1, 1) / 255), expected, atol=1e-4, rtol=1e-4)


def test_forward_rejects_wrong_image_size(model):
    with pytest.raises(EndecError, match=f"{model.net.size}.*got .2, 1, 64, 64."):
        model.eval()(torch.rand(2, 1, 64, 64))


def test_grad_cam_returns_normalized_heatmap(model, images):
    heatmap = compute_grad_cam(model.net.eval(), images[:1], 1)
    assert heatmap.shape == images.shape[2:]
    assert heatmap.min() >= 0
    assert heatmap.max() == pytest.approx(1)


def test_training_step_reaches_every_trainable_parameter(model, images):
    model.train().training_step((images, torch.tensor([0, 1]))).backward()
    gradients = [parameter.grad for parameter in model.parameters() if parameter.requires_grad]
    assert all(gradient is not None for gradient in gradients)
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_endec_layers_match_paper_table():
    network = EnDeC().net
    shapes = {}
    for layer in network.children():
        layer.register_forward_hook(lambda layer, inputs, output: shapes.update({layer: output.shape[1:]}))
    feature_maps = network.forward_feature_maps(torch.rand(1, 3, 224, 224))
    network.forward_head(feature_maps[-1])
    assert [(name, shapes[layer], count_parameters(layer)) for name, layer in network.named_children()] == [
        ("C1", (32, 222, 222), 896),
        ("C2", (32, 109, 109), 9_248),
        ("C3", (64, 52, 52), 18_496),
        ("C4", (64, 24, 24), 36_928),
        ("C5", (128, 10, 10), 73_856),
        ("F1", (256,), 819_456),
        ("F2", (4,), 1_028),
    ]
    assert [feature_map.shape[-1] for feature_map in feature_maps] == [111, 54, 26, 12, 5]


def test_endec_uses_keras_initialization():
    network = EnDeC().net
    assert network.C5.weight.abs().max().item() == pytest.approx((6 / (9 * (64 + 128))) ** 0.5, rel=0.01)
    assert not any(layer.bias.any() for layer in network.children())


def test_endec_standardize_ignores_brightness_and_contrast():
    model = EnDeC(standardize=True).eval()
    x = torch.rand(2, 1, 224, 224)
    assert torch.allclose(model(x), model(0.6 * x + 0.2), atol=5e-3)


def test_endec_standardize_accepts_blank_image():
    assert EnDeC(standardize=True).eval()(torch.zeros(2, 1, 224, 224)).isfinite().all()


def test_timm_model_names_install_command_without_timm(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(EndecError, match=r'pip install "\.\[timm\]"'):
        TimmModel()


@pytest.mark.parametrize("name", ["resnet18", "test_vit"])
def test_timm_model_rejects_freeze_past_last_stage(name):
    with pytest.raises(EndecError, match=r"^freeze must be from 0 to"):
        TimmModel(name=name, freeze=99)


def test_resnet_freezes_stem_with_first_stage():
    parameters = ResNet(freeze=1).named_parameters()
    frozen_layers = {name.split(".")[0] for name, parameter in parameters if not parameter.requires_grad}
    assert frozen_layers == {"conv1", "bn1", "layer1"}


def test_resnet_rejects_freeze_past_last_stage():
    with pytest.raises(EndecError, match="from 0 to 3"):
        ResNet(freeze=4)


def test_resnet_loads_timm_weights(monkeypatch):
    import timm

    backbone = timm.create_model("resnet18", num_classes=0)
    monkeypatch.setattr(timm, "create_model", lambda *args, **options: backbone)
    assert ResNet(pretrained=True).layer3[0].downsample[0].weight.equal(backbone.layer3[0].downsample[0].weight)


def test_load_partial_state_dict_rejects_renamed_layer():
    network = create_network("endec", 4)
    state_dict = {name.replace("C1.", "conv1."): tensor for name, tensor in network.state_dict().items()}
    with pytest.raises(EndecError, match=r"(?s)missing: C1\.weight.*unexpected: conv1\.weight"):
        load_partial_state_dict(network, state_dict, optional_prefixes=("F2.",))
