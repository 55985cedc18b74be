"""Selection of one stack from DICOM frames that repeat their positions with other echoes, types or time points."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from endec.io.decoders.dicom_contrast import COMPONENTS, ContrastValue
from endec.io.decoders.dicom_planes import ImagePlane, group_by_position
from endec.runtime.text import format_count

# For each position in ascending order, the indices of its frames.
type PositionGroups = list[list[int]]


class StackSelection(NamedTuple):
    """The result of `select_stack`.

    Attributes:
        indices: The index of one frame per position, in order along the slice normal.
        messages: The description of the selected stack if there are others, and of the positions that it lacks.
        missing_count: The number of positions at which only other stacks have a frame.
        is_ambiguous: Whether frames at one position differ in no attribute other than their instance number.
    """

    indices: list[int]
    messages: tuple[str, ...]
    missing_count: int
    is_ambiguous: bool


def _filter_groups(groups: PositionGroups, selected_indices: set[int]) -> PositionGroups:
    """Keep only `selected_indices` in `groups`, and drop the positions that become empty."""
    filtered_groups = ([index for index in group if index in selected_indices] for group in groups)
    return [group for group in filtered_groups if group]


def _select_by_value(groups: PositionGroups, values: Sequence[ContrastValue]) -> tuple[PositionGroups, str]:
    """Keep the frames with the preferred value of one attribute, and describe it if it distinguishes any frames."""
    value_sets = [{values[index] for index in group} for group in groups]
    max_value_count = max(map(len, value_sets))
    if max_value_count == 1:
        return groups, ""
    position_counts = Counter(value for value_set in value_sets for value in value_set)
    if len(position_counts) > max_value_count:  # The value also varies within a stack, as a trigger time does.
        preferred_values = [min(value_set) for value_set in value_sets]
    else:  # A complete stack is preferred to the first one.
        preferred_values = [min(position_counts, key=lambda value: (-position_counts[value], value))] * len(groups)
    selected_indices = {
        index
        for group, preferred_value in zip(groups, preferred_values, strict=True)
        for index in group
        if values[index] == preferred_value
    }
    return _filter_groups(groups, selected_indices), preferred_values[0].description


def _select_component(groups: PositionGroups, planes: Sequence[ImagePlane]) -> tuple[PositionGroups, str]:
    """Keep the frames of the preferred complex component, and name it if there are others."""
    indices_by_component = defaultdict(set)
    for index, plane in enumerate(planes):
        indices_by_component[plane.contrast.component].add(index)
    component = min(indices_by_component, key=COMPONENTS.index)
    return _filter_groups(groups, indices_by_component[component]), component if len(indices_by_component) > 1 else ""


def select_stack(planes: Sequence[ImagePlane]) -> StackSelection | None:
    """Select one frame per position from parallel `planes`, all of one image type, echo and time point.

    Returns:
        The selection, or None if a position is missing or all positions are equal.
    """
    all_groups = group_by_position(planes)
    if all_groups is None:
        return None
    groups, component = _select_component(all_groups, planes)
    descriptions = [component]
    for values in zip(*(plane.contrast.values for plane in planes), strict=True):
        groups, description = _select_by_value(groups, values)
        descriptions.append(description)

    indices = []
    is_ambiguous = False
    for group in groups:
        earliest_timestamp = min(planes[index].contrast.timestamp for index in group)
        candidates = [index for index in group if planes[index].contrast.timestamp == earliest_timestamp]
        if len(candidates) < len(group):
            descriptions.append("the earliest acquisition time")
        if len({planes[index].contrast.instance_uid for index in candidates}) > 1:
            descriptions.append("the lowest instance number at each position, as no other attribute differs")
            is_ambiguous = True
        indices.append(min(candidates, key=lambda index: planes[index].instance_number))

    messages = []
    if any(descriptions):
        description = ", ".join(filter(None, dict.fromkeys(descriptions)))
        skipped_frames = format_count(len(planes) - len(indices), "other frame")
        messages.append(f"the series has several stacks: selected {description}, and skipped {skipped_frames}")
    missing_count = len(all_groups) - len(indices)
    if missing_count:
        messages.append(f"the series is incomplete: only other stacks cover {format_count(missing_count, 'position')}")
    return StackSelection(indices, tuple(messages), missing_count, is_ambiguous)
