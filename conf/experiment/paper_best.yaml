# @package _global_
# The tuned configuration for the paper's protocol, which rewards recognizing flipped or rotated training images.
defaults:
  - paper
  - override /model: endec_best
  - override /optimizer: muon
  - override /schedule: linear
  - _self_

patience: null
keep: last
label_smoothing: 0.1
model:
  dropout: 0.1
optimizer:
  lr: 0.002
augment:
  flip: true
  rotate: 33.0
  restyle: 0.2
trainer:
  max_epochs: 32
