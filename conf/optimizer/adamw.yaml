name: adamw
lr: 0.001
weight_decay: 0.05  # decoupled weight decay of all kernels, which replaces the paper's L2 penalty
