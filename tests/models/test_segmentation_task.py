import pytest
import torch

from endec.models import EnDeC, ScanModel
from endec.nets import create_network
from endec.nets.segmentation_head import SegmentationOutput, resample_feature_map

NETWORKS = [("endec", {}), ("resnet", {}), ("standard_cnn", {}), ("timm", {"name": "test_resnet"})]


def make_batch(image_size, targets):
    masks = torch.zeros(len(targets), image_size, image_size, dtype=torch.uint8)
    masks[0, 40:80, 60:100] = 255
    return {
        "images": torch.rand(len(targets), 1, image_size, image_size, generator=torch.Generator().manual_seed(0)),
        "targets": torch.tensor(targets),
        "masks": masks,
        "has_mask": torch.ones(len(targets), dtype=torch.bool),
        "has_original_intensity": torch.ones(len(targets), dtype=torch.bool),
    }


@pytest.fixture(scope="module", params=NETWORKS, ids=lambda network: network[0])
def model(request):
    architecture, options = request.param
    return ScanModel(["tumor", "normal"], architecture=architecture, outline=True, **options)


def test_forward_segmentation_returns_map_and_log_probabilities(model):
    output, _ = model.net.forward_segmentation(make_batch(model.net.size, [0, 1])["images"])
    assert output.segmentation_logits.shape == (2, model.net.size // 4, model.net.size // 4)
    assert output.logits.exp().sum(1).tolist() == pytest.approx([1, 1], abs=1e-5)


def test_segmentation_step_reaches_every_trainable_parameter(model):
    model.training_step(make_batch(model.net.size, [0, 1])).backward()
    trainable_parameters = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    assert [name for name, parameter in trainable_parameters.items() if parameter.grad is None] == []


@pytest.mark.parametrize("channel_count", [1, 16])
def test_resample_feature_map_preserves_pixel_positions(channel_count):
    network = create_network("endec", 4)
    source = network.get_feature_map_geometry(12)
    target = network.get_feature_map_geometry(26)
    positions = source.offset + source.stride * torch.arange(12.0)
    feature_map = (positions + 1000 * positions[:, None]).expand(2, channel_count, 12, 12)
    resampled = resample_feature_map(feature_map, source, target, 26)
    expected = (target.offset + target.stride * torch.arange(26.0)).clamp(positions[0], positions[-1])
    assert torch.allclose(resampled[1, -1], expected + 1000 * expected[:, None])


@pytest.mark.parametrize("classes", [["glioma", "meningioma", "normal", "pituitary"], ["glioma", "meningioma"]])
def test_dense_layers_compute_shared_weight_classifier(classes):
    model = EnDeC(classes, outline=True).eval()
    classifier = model.task.segmentation_loss.shared_weight_classifier
    features = 5 * torch.randn(3, 128, 5, 5)
    model.on_train_batch_end()
    expected = classifier.compute_class_logits(classifier.find(features))
    assert expected.std() > 0.1
    assert torch.allclose(model.net.forward_head(features), expected, atol=1e-3)


def compute_candidate_losses(**batch_changes):
    """Return the loss of a correct segmentation, a misplaced one, their union and an empty one."""
    loss = ScanModel(["tumor", "normal"], architecture="resnet", outline=True).task.segmentation_loss
    batch = make_batch(224, [0])
    correct = torch.where(batch["masks"][:, ::4, ::4] > 0, 6.0, -6.0)
    candidates = {
        "correct": correct,
        "misplaced": correct.flip(1),
        "union": correct.maximum(correct.flip(1)),
        "empty": -correct.abs(),
    }
    return {
        name: loss(SegmentationOutput(None, logits, torch.zeros(1, 1)), [], batch | batch_changes).item()
        for name, logits in candidates.items()
    }


def test_segmentation_loss_prefers_target_mask():
    losses = compute_candidate_losses()
    assert losses.pop("correct") < 0.2
    assert min(losses.values()) > 1


def test_segmentation_loss_ignores_location_without_mask():
    losses = compute_candidate_losses(has_mask=torch.tensor([False]), masks=torch.zeros(1, 224, 224, dtype=torch.uint8))
    assert [losses["correct"], losses["misplaced"]] == pytest.approx([0, 0], abs=0.01)
    assert losses["empty"] > 1
