# The same 959,908 parameters, with the input standardization and dropout of experiment=best.
defaults:
  - endec
  - _self_

standardize: true
dropout: 0.2
