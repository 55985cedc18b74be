"""The public inference API. It imports none of the training code."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from endec.errors import InvalidValueError
from endec.inference.input_errors import require_pixels
from endec.inference.input_prediction import InputPrediction
from endec.inference.inputs import InputSlice, expand_inputs, load_slices
from endec.inference.loading import ModelSource, open_model
from endec.inference.network_outputs import run_network
from endec.inference.prediction import (
    Prediction,
    Status,
    build_slice_table,
    get_slice_table_columns,
)
from endec.inference.prediction_builder import PredictionBuilder
from endec.inference.saliency import Explanation, compute_grad_cam
from endec.inference.volume_aggregation import VOLUME_TABLE_COLUMNS, group_by_input
from endec.kernels import disable_fused_kernels
from endec.runtime.devices import select_device

if TYPE_CHECKING:
    import pandas as pd

BATCH_SIZE = 16  # The first feature map of a larger batch does not fit in the CPU cache.

_VOLUME_TABLE_DTYPES = {
    **dict.fromkeys(["slices", "first_slice", "last_slice"], "Int64"),
    **dict.fromkeys(["volume_ml", "tumor_probability"], "float64"),
}


@contextlib.contextmanager
def _use_inference_settings(image_count: int) -> Iterator[None]:
    """Disable gradients, and the fused kernels for an incomplete batch, as loading them takes longer than they save."""
    with torch.no_grad(), disable_fused_kernels(image_count < BATCH_SIZE):
        yield


class Classifier:
    """A trained network with the preprocessing, calibration and class names of its model file.

    The arguments of the constructor are those of `load`.

    Attributes:
        model: The network and its calibration.
        device: The device that runs the network.
        classes: The class names, in the order of the network's outputs.
        size: The height and width to which each slice is resized.
        is_calibrated: Whether the temperature and thresholds were fitted on a validation set.
        has_segmentation_head: Whether the predictions include tumor masks.
        confidence_thresholds: The confidence that each class requires for the status `ok`.
        detection_threshold: The tumor probability at which a tumor of uncertain type has the `detection_status` `ok`.
        columns: The columns of the table that `predict` returns.

    Example:
        >>> from endec import Classifier
        >>> Classifier.load().predict("examples/synthetic-head.jpg").status.tolist()
        ['unfamiliar']
    """

    def __init__(self, model: ModelSource = None, device: str | torch.device | None = None, **options: Any) -> None:
        self.device = select_device(device)
        with torch.inference_mode(False):  # Grad-CAM cannot use weights that were created in inference mode.
            self.model = open_model(model, **options)
            self.model.net.to(self.device).eval()
            self.model.calibration.to(self.device)
        self._network = self.model.net.optimize_for_inference()
        self.classes = self.model.classes
        self.size = self.model.net.size
        self.is_calibrated = self.model.calibration.is_fitted
        self.has_segmentation_head = self.model.net.has_segmentation_head
        self._prediction_builder = PredictionBuilder(self.model)
        self.confidence_thresholds = self._prediction_builder.confidence_thresholds
        self.detection_threshold = self._prediction_builder.detection_threshold
        self.columns = get_slice_table_columns(self.classes)

    @classmethod
    def load(cls, path: ModelSource = None, *, device: str | torch.device | None = None, **options: Any) -> Self:
        """Load a classifier.

        Args:
            path: A run directory, its `model.safetensors`, a Lightning checkpoint, an `nn.Module`, the result of
                `train`, or the name of a pretrained model. The default is the pretrained EnDeC.
            device: A torch device, such as `cpu` or `cuda:1`. The default is a usable CUDA GPU, or else the CPU.
            **options: `allow_import`, `module`, `classes`, `size` and `input_channels`, as described in
                `endec.inference.loading.open_model`.

        Returns:
            The classifier. It is calibrated only if it was loaded from a model file.

        Raises:
            MissingFileError: If the model does not exist.
            InvalidValueError: If it is corrupt, is not one model, or takes other than 1 or 3 input channels.
            EndecError: If it names a class that `allow_import` does not list.

        Example:
            >>> Classifier.load("packaged_resnet", device="cpu").classes
            ['glioma', 'meningioma', 'normal', 'pituitary']
        """
        return cls(path, device, **options)

    @property
    def has_outlines(self) -> bool:
        """An alias of `has_segmentation_head`."""
        return self.has_segmentation_head

    def predict(self, inputs: Any, *, channel: int | None = None) -> "pd.DataFrame":
        """Classify every slice of `inputs`.

        Args:
            inputs: A file, directory, zip, array, tensor, Pillow image or nibabel image, or an iterable of these.
            channel: The zero-based channel to read from each 4D volume or color image.

        Returns:
            A table with `columns` and one row for each slice. An unreadable input has a row with the status `error`.

        Example:
            >>> table = Classifier.load().predict(["scan.jpg", "scans/"])
        """
        return self.to_dataframe(self.stream(inputs, channel=channel))

    def predict_volumes(self, inputs: Any, *, channel: int | None = None) -> "pd.DataFrame":
        """Classify every volume and DICOM series of `inputs` as a unit.

        Args:
            inputs: As for `predict`.
            channel: As for `predict`.

        Returns:
            A table with one row for each volume, series and unreadable input. 2D images have no row.

        Example:
            >>> table = Classifier.load().predict_volumes(["scan.nii.gz", "dicom/"])
        """
        import pandas as pd

        input_predictions = self.classify_inputs(self._load_slices(inputs, channel))
        rows = [input_prediction.to_volume_row() for input_prediction in input_predictions]
        table = pd.DataFrame([row for row in rows if row is not None], columns=VOLUME_TABLE_COLUMNS)
        return table.astype(_VOLUME_TABLE_DTYPES)

    def stream(self, inputs: Any, *, channel: int | None = None) -> Iterator[Prediction]:
        """Classify every slice of `inputs` lazily, in constant memory.

        Args:
            inputs: As for `predict`.
            channel: As for `predict`.

        Returns:
            An iterator over the predictions, in the order of the rows of `predict`.

        Example:
            >>> for prediction in Classifier.load().stream("scans/"):
            ...     print(prediction.source.path, prediction.label, prediction.status)
        """
        return self.classify(self._load_slices(inputs, channel))

    def embed(self, inputs: Any, *, channel: int | None = None) -> np.ndarray:
        """Compute the embedding of every slice of `inputs`: the global average of the network's last feature map.

        Args:
            inputs: As for `predict`.
            channel: As for `predict`.

        Returns:
            A float32 array of shape (N, features), in the order of the rows of `predict`.

        Raises:
            InvalidValueError: If an input cannot be read.
            MissingFileError: If an input does not exist.

        Example:
            >>> Classifier.load("packaged_resnet").embed("examples/synthetic-head.jpg").shape
            (1, 256)
        """
        slices = self._load_slices(inputs, channel)
        embeddings = [self._embed_batch(list(map(require_pixels, batch))) for batch in batched(slices, BATCH_SIZE)]
        if not embeddings:  # A blank image reveals the number of features.
            return self._embed_batch([np.zeros((self.size, self.size), np.uint8)])[:0]
        return np.concatenate(embeddings)

    def explain(self, inputs: Any, label: str | None = None, *, channel: int | None = None) -> list[Explanation]:
        """Compute the Grad-CAM heatmap of every slice of `inputs`.

        Args:
            inputs: As for `predict`.
            label: The class to explain. The default is the predicted class of each slice.
            channel: As for `predict`.

        Returns:
            One explanation for each slice.

        Raises:
            InvalidValueError: If `label` is not one of `classes`, or an input cannot be read.
            MissingFileError: If an input does not exist.

        Example:
            >>> Classifier.load().explain("examples/synthetic-head.jpg")[0].overlay.shape
            (224, 224, 3)
        """
        if label is not None and label not in self.classes:
            raise InvalidValueError(f"The model has no class {label!r}. Its classes are {', '.join(self.classes)}.")
        predictions = self.stream(inputs, channel=channel)
        return [self.explain_slice(prediction.source, label or prediction.label) for prediction in predictions]

    def explain_slice(self, source: InputSlice, label: str | None) -> Explanation:
        """Compute the Grad-CAM heatmap of `label` for a loaded slice, or raise `EndecError` if it is unreadable."""
        pixels = require_pixels(source)
        heatmap = compute_grad_cam(self.model.net, self._to_batch([pixels]), self.classes.index(str(label)))
        return Explanation(str(label), pixels, heatmap)

    def require_segmentation_head(self) -> None:
        """Raise `InvalidValueError` if the model cannot predict masks."""
        if not self.has_segmentation_head:
            raise InvalidValueError(
                "This model has no segmentation head, so it cannot predict masks. Use a pretrained model, or train "
                "one with experiment=localize."
            )

    def classify(self, slices: Iterable[InputSlice]) -> Iterator[Prediction]:
        """Yield a prediction for each of the loaded `slices`, in order."""
        for batch in batched(slices, BATCH_SIZE):
            readable_slices = [source for source in batch if source.pixels is not None]
            predictions = iter(self._classify_batch(readable_slices))
            for source in batch:
                if source.pixels is None:
                    yield Prediction(source, Status.ERROR, note=source.error_message)
                else:
                    yield next(predictions)

    def classify_inputs(self, slices: Iterable[InputSlice]) -> Iterator[InputPrediction]:
        """Yield the predictions for the loaded `slices` input by input, with one aggregate for each volume."""
        for slice_predictions in group_by_input(self.classify(slices)):
            yield InputPrediction.from_slice_predictions(slice_predictions)

    def to_row(self, prediction: Prediction) -> list[Any]:
        """Return the values of `columns` for `prediction`."""
        return prediction.to_row(self.classes)

    def to_dataframe(self, predictions: Iterable[Prediction]) -> "pd.DataFrame":
        """Return `predictions` as a table with `columns`."""
        return build_slice_table(predictions, self.classes)

    def _load_slices(self, inputs: Any, channel: int | None) -> Iterator[InputSlice]:
        """Read `channel` of `inputs` lazily, at the model's input size."""
        return load_slices(expand_inputs(inputs), self.size, channel=channel)

    def _to_batch(self, images: Sequence[np.ndarray]) -> Tensor:
        """Stack (size, size) `images` into a tensor of shape (N, 1, size, size) on `device`."""
        return torch.from_numpy(np.stack(images))[:, None].to(self.device)

    def _embed_batch(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Compute the (N, features) embeddings of up to `BATCH_SIZE` `images` in one forward pass."""
        with _use_inference_settings(len(images)):
            return self._network.forward_embedding(self._to_batch(images)).float().cpu().numpy()

    def _classify_batch(self, slices: Sequence[InputSlice]) -> list[Prediction]:
        """Classify up to `BATCH_SIZE` readable `slices` in one forward pass."""
        if not slices:
            return []
        images = self._to_batch([np.asarray(source.pixels) for source in slices])
        with _use_inference_settings(len(slices)):
            outputs = run_network(self._network, images)
            probabilities, ood_distances = self.model.calibration(outputs)
        segmentation_logits = outputs.segmentation_logits.cpu() if self.has_segmentation_head else [None] * len(slices)
        per_slice_outputs = zip(
            slices, probabilities.tolist(), ood_distances.tolist(), segmentation_logits, strict=True
        )
        return [self._prediction_builder.build_prediction(*slice_outputs) for slice_outputs in per_slice_outputs]
