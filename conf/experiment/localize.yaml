# @package _global_
# EnDeC with the segmentation head, trained on masks: the configuration of the default pretrained model.
defaults:
  - override /model: endec_best
  - override /optimizer: muon
  - override /augment: masks
  - override /schedule: linear
  - override /data: figshare

patience: null
keep: last
tumour_confidence: 0.9  # external data has a higher false positive rate than the validation split
model:
  outline: true
optimizer:
  lr: 0.003
data:
  balance: masks
  copies: false
trainer:
  max_epochs: 70
  check_val_every_n_epoch: 10
