name: sgd
lr: 0.01
momentum: 0.9
weight_decay: 0.0005  # weight decay of all kernels, which replaces the paper's L2 penalty
