# @package _global_
# The most accurate configuration: fine-tuning of an ImageNet-pretrained EfficientNet-B0.
defaults:
  - override /model: timm
  - override /optimizer: adamw
  - override /augment: strong
  - override /schedule: linear

patience: null
keep: last
label_smoothing: 0.05
model:
  name: efficientnet_b0
  freeze: 3
  dropout: 0.2
optimizer:
  lr: 0.0015
augment:
  rotate: 15.0
  crop: 0.15
  restyle: 0.4
data:
  balance: groups
  copies: false
  batch_size: 16
trainer:
  max_epochs: 5
  precision: 32-true  # on a CPU, depthwise convolutions train more slowly in bfloat16
