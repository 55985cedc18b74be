"""The DICOM attributes that distinguish the frames at one position: image type, echo, time point and diffusion."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from endec.io.decoders.dicom_attributes import get_frame_attributes, get_number

MAGNITUDE = "magnitude"
COMPONENTS = (MAGNITUDE, "real", "imaginary", "phase")  # in order of preference

_COMPONENT_BY_IMAGE_TYPE = {
    "M": MAGNITUDE,
    "MAGNITUDE": MAGNITUDE,
    "P": "phase",
    "PHASE": "phase",
    "R": "real",
    "REAL": "real",
    "I": "imaginary",
    "IMAGINARY": "imaginary",
}
# GE stores the component in a private element, and not in the image type.
_GE_COMPONENT_ELEMENT = (0x0043, 0x2F, "GEMS_PARM_01")
_COMPONENT_BY_GE_CODE = {1: "phase", 2: "real", 3: "imaginary"}
_FAT_IMAGE_TYPES = {"F", "FAT"}


class _NumericAttribute(NamedTuple):
    """An attribute's format in messages, its keyword, and its functional group in an enhanced multi-frame file."""

    template: str
    keyword: str
    sequence_keyword: str = ""


# In the order in which they select a stack. The lowest value is preferred.
_NUMERIC_ATTRIBUTES = (
    _NumericAttribute("echo time {:g} ms", "EchoTime"),
    _NumericAttribute("echo time {:g} ms", "EffectiveEchoTime", "MREchoSequence"),
    _NumericAttribute("echo {:g}", "EchoNumbers"),
    _NumericAttribute("b-value {:g}", "DiffusionBValue", "MRDiffusionSequence"),
    _NumericAttribute("inversion time {:g} ms", "InversionTime"),
    _NumericAttribute("time point {:g}", "TemporalPositionIdentifier"),
    _NumericAttribute("time point {:g}", "TemporalPositionIndex", "FrameContentSequence"),
    _NumericAttribute("acquisition {:g}", "AcquisitionNumber"),
    _NumericAttribute("trigger time {:g} ms", "TriggerTime"),
    _NumericAttribute("flip angle {:g}", "FlipAngle"),
)
_TIME_KEYWORDS = ("AcquisitionDate", "AcquisitionTime", "AcquisitionDateTime", "ContentTime")


class ContrastValue(NamedTuple):
    """The value of one attribute. Values sort in order of preference, and `description` is "" if it is absent."""

    rank: tuple[float, ...]
    description: str


_ABSENT_VALUE = ContrastValue((float("inf"),), "")


def _get_strings(dataset: Any, keyword: str) -> list[str]:
    """Return the values of the text attribute `keyword` in uppercase."""
    values = dataset.get(keyword) or []
    return [str(value).strip().upper() for value in ([values] if isinstance(values, str) else values)]


def _get_component(dataset: Any, image_type: list[str]) -> str:
    """Return the complex component that `image_type` or GE's private element names, by default the magnitude."""
    components = {_COMPONENT_BY_IMAGE_TYPE[value] for value in image_type if value in _COMPONENT_BY_IMAGE_TYPE}
    if components:
        return min(components, key=COMPONENTS.index)
    try:
        return _COMPONENT_BY_GE_CODE.get(dataset.get_private_item(*_GE_COMPONENT_ELEMENT).value, MAGNITUDE)
    except KeyError, TypeError:
        return MAGNITUDE


def _rank_image_type(image_type: list[str]) -> ContrastValue:
    """Rank original images before derived ones, and the fat images of a Dixon sequence last."""
    if not image_type:
        return _ABSENT_VALUE
    rank = (not _FAT_IMAGE_TYPES.isdisjoint(image_type), "DERIVED" in image_type)
    return ContrastValue(rank, "image type " + "/".join(image_type))


@dataclass(frozen=True)
class FrameContrast:
    """The attributes that assign a frame to one of the stacks of its series.

    Attributes:
        component: One of `COMPONENTS`.
        values: The image type and the numeric attributes, in the order in which they select a stack.
        timestamp: The acquisition time in a sortable form. It differs between the slices of one stack.
        instance_uid: The SOP instance UID and the frame index, which are equal for copies of one frame.
    """

    component: str = MAGNITUDE
    values: tuple[ContrastValue, ...] = (_ABSENT_VALUE,) * (len(_NUMERIC_ATTRIBUTES) + 1)
    timestamp: tuple[str, ...] = ()
    instance_uid: str = ""

    @classmethod
    def from_dataset(cls, dataset: Any, frame_index: int) -> Self:
        """Read the attributes of one frame of a pydicom `dataset`."""
        type_attributes = get_frame_attributes(dataset, frame_index, "MRImageFrameTypeSequence")
        image_type = _get_strings(type_attributes, "FrameType") or _get_strings(dataset, "ImageType")
        values = [_rank_image_type(image_type)]
        for template, keyword, sequence_keyword in _NUMERIC_ATTRIBUTES:
            attributes = get_frame_attributes(dataset, frame_index, sequence_keyword) if sequence_keyword else dataset
            number = get_number(attributes, keyword) if keyword in attributes else None
            values.append(_ABSENT_VALUE if number is None else ContrastValue((number,), template.format(number)))
        frame_content = get_frame_attributes(dataset, frame_index, "FrameContentSequence")
        times = [frame_content.get("FrameAcquisitionDateTime"), *map(dataset.get, _TIME_KEYWORDS)]
        return cls(
            component=_get_component(dataset, _get_strings(type_attributes, "ComplexImageComponent") or image_type),
            values=tuple(values),
            timestamp=tuple(str(time or "") for time in times),
            instance_uid=f"{dataset.get('SOPInstanceUID')}:{frame_index}",
        )
