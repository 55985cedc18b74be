_target_: lightning.pytorch.loggers.WandbLogger
project: endec
offline: false
