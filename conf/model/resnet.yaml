# ResNet-18, truncated after its third stage. timm is required only to download the ImageNet weights.
architecture: resnet
pretrained: true
freeze: 0  # the number of frozen stages, out of three
