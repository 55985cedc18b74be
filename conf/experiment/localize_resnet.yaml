# @package _global_
# A small ImageNet ResNet with the segmentation head, trained on masks: the configuration of the pretrained ResNet.
defaults:
  - override /model: resnet
  - override /optimizer: muon
  - override /augment: masks
  - override /schedule: linear
  - override /data: figshare

patience: null
keep: last
tumour_confidence: 0.9  # external data has a higher false positive rate than the validation split
model:
  outline: true
  freeze: 1
optimizer:
  lr: 0.004
  weight_decay: 0.1
augment:
  patch: 112
data:
  balance: masks
  copies: false
trainer:
  max_epochs: 70
  check_val_every_n_epoch: 10
