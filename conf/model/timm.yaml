architecture: timm
name: resnet18
pretrained: true  # downloads the weights on first use
freeze: 0  # the number of frozen stages, counted from the input
dropout: 0.0  # the dropout probability before the classifier head
