"""The papers' models as LightningModules. They need no Hydra, and work in any Trainer or in a plain training loop."""

from endec.models.classifiers import EnDeC, MultilayerCNN, MultilayerWideCNN, StandardCNN, TimmModel
from endec.models.lightning_module import ScanModel

__all__ = ["EnDeC", "MultilayerCNN", "MultilayerWideCNN", "ScanModel", "StandardCNN", "TimmModel"]
