"""The Hydra config groups, which are installed as the package `endec.conf`."""
