# @package _global_
# Training on synthetic head phantoms. It runs offline, in about a minute on two cores.
defaults:
  - override /data: phantom

trainer:
  max_epochs: 15
