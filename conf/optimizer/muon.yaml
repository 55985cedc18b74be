name: muon  # Muon updates the hidden convolutions, and AdamW the other parameters
lr: 0.0015
weight_decay: 0.1  # decoupled weight decay, as in adamw
