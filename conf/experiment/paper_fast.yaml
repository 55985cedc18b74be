# @package _global_
# A shorter paper_best. It is too short to overfit, so it has less regularization and a higher learning rate.
defaults:
  - paper_best
  - override /optimizer: muon_dense
  - _self_

model:
  dropout: 0.0
optimizer:
  lr: 0.003
augment:
  restyle: 0.1
trainer:
  max_epochs: 13
