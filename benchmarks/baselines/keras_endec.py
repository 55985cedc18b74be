"""EnDeC as the paper describes it, for TensorFlow 2.13 and Keras 3."""

from tensorflow import keras

from benchmarks.baselines.workload import CLASSES, IMAGE_SIZE

_FILTERS = (32, 32, 64, 64, 128)
_HIDDEN_UNITS = 256
_L2_COEFFICIENT = 0.0067


def build_model() -> keras.Model:
    """Build the network, with the L2 penalty on C5 and F1."""
    regularizer = keras.regularizers.L2(_L2_COEFFICIENT)
    layers = [keras.Input((IMAGE_SIZE, IMAGE_SIZE, 3))]
    for number, filter_count in enumerate(_FILTERS, start=1):
        conv = keras.layers.Conv2D(
            filter_count,
            3,
            activation="relu",
            kernel_regularizer=regularizer if number == len(_FILTERS) else None,
            name=f"C{number}",
        )
        layers.append(conv)
        layers.append(keras.layers.MaxPooling2D())
    layers.append(keras.layers.Flatten())
    layers.append(keras.layers.Dense(_HIDDEN_UNITS, activation="relu", kernel_regularizer=regularizer, name="F1"))
    layers.append(keras.layers.Dense(len(CLASSES), name="F2", dtype="float32"))
    return keras.Sequential(layers)


def create_loss() -> keras.losses.Loss:
    """Create the cross-entropy loss for logits and class indices."""
    return keras.losses.SparseCategoricalCrossentropy(from_logits=True)
