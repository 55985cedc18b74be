"""Training steps on fake CUDA and meta tensors, which raise on mixed devices and on reads back to the host."""

import pytest
import torch
from torch._subclasses import FakeTensorMode

from endec.models import EnDeC
from endec.models.optim import OPTIMIZERS


def move_to_fake_cuda(model):
    """Replace the parameters and class weights of `model` with fake CUDA tensors, which `Module.to` cannot do."""
    for name, parameter in list(model.named_parameters()):
        module_name, _, parameter_name = name.rpartition(".")
        fake_parameter = torch.nn.Parameter(torch.empty(parameter.shape, device="cuda"))
        setattr(model.get_submodule(module_name), parameter_name, fake_parameter)
    for module in model.modules():
        if hasattr(module, "class_weights"):
            module.class_weights = torch.ones(4, device="cuda")
    model._device = torch.device("cuda", 0)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_training_step_stays_on_cuda(optimizer):
    model = EnDeC(optimizer=optimizer, standardize=True)
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        move_to_fake_cuda(model)
        images = torch.empty(2, 1, 224, 224, dtype=torch.uint8, device="cuda")
        targets = torch.zeros(2, dtype=torch.int64, device="cuda")
        assert model.training_step((images, targets)).is_cuda
        for feature_map in model.net.forward_feature_maps(images):
            assert feature_map.is_contiguous(memory_format=torch.channels_last)
        for parameter in model.parameters():
            parameter.grad = torch.empty_like(parameter)
        model.create_optimizer().step()


def test_backward_pass_stays_on_meta_device():
    model = EnDeC().to("meta")
    images = torch.empty(2, 1, 224, 224, dtype=torch.uint8, device="meta")
    targets = torch.arange(2, device="meta")
    model.training_step((images, targets)).backward()
    assert all(parameter.grad.is_meta for parameter in model.parameters())
