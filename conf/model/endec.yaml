architecture: endec
l2: null  # the L2 coefficient of the C5 and F1 kernels; null selects the paper's 0.0067, or 0 when fine-tuning
standardize: false  # true scales each image to mean 0 and standard deviation 1, inside the network
dropout: 0.0  # the dropout probability before F1 and F2
