# @package _global_
# The binary paper's protocol: 253 images, split by file 70 / 15 / 15, for 20 epochs.
defaults:
  - override /model: standard_cnn
  - override /data: yes_no
  - override /augment: none
  - override /schedule: constant

patience: null
data:
  split: file
  val: 0.15
  test: 0.15
  balance: none
trainer:
  max_epochs: 20
