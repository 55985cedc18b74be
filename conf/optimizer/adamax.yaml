name: adamax
lr: 0.001
