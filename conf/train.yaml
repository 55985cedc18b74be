# `schema` is endec.config.Config, which declares every key with its default. `--cfg` prints the composed config.
defaults:
  - schema
  - _self_
  - model: endec
  - optimizer: adam
  - schedule: plateau
  - data: crystal_clean
  - augment: paper
  - trainer: default
  - callbacks: null
  - logger: null
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:  # endec generates the output directory names unless these are set
  output_subdir: null
  run:
    dir: ""
  sweep:
    dir: ""
    subdir: ""
