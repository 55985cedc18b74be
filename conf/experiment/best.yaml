# @package _global_
# The tuned configuration of the EnDeC network for data without masks, with feature distillation.
defaults:
  - override /model: endec_best
  - override /optimizer: muon
  - override /augment: strong
  - override /schedule: linear

teacher: auto
patience: null
keep: last
label_smoothing: 0.05
optimizer:
  lr: 0.0025
augment:
  lesions: 0.2
data:
  balance: groups
  copies: false
trainer:
  max_epochs: 60
