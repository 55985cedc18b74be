# A custom nn.Module, instantiated as Target(num_classes=N, **options). Add each option with +, as in +model.width=8.
architecture: custom
_target_: null
input_channels: 1  # 3 repeats the grayscale image in three channels
