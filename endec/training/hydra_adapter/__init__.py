"""The only code that uses Hydra: config composition, sweep grids and multirun."""
