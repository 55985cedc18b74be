"""Removal of paths, file names and patient IDs from the text of the outputs that users share.

Any component of a path can be a patient's name, and its end cannot be found in a sentence. A message is therefore
truncated at its first private detail. By convention, messages put such details last, after "such as".
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from endec.io.atomic_write import write_atomically

NOTES_FILE_NAME = "notes.txt"

_OMISSION_MARKER = f"(continued in {NOTES_FILE_NAME})"
_EXAMPLE_PATTERN = r",? such as |For example, "
_ABSOLUTE_PATH_PATTERN = r"(?<![\w./\\])(?:[A-Za-z]:)?[/\\][^\s/\\]"
_PATH_COLUMNS = ("path", "mask")
_ID_COLUMNS = ("source_patient", "source_group")
_MIN_ID_LENGTH = 4  # A shorter ID cannot be told from a count or a word.


def _list_unique_values(samples: pd.DataFrame, columns: Iterable[str]) -> list[str]:
    """List the distinct non-empty values of those `columns` that `samples` has."""
    return [value for column in columns if column in samples for value in samples[column].unique() if value]


class MessageRedactor:
    """A filter for the messages about `samples`, which keeps the full text of those that it truncates."""

    def __init__(self, samples: pd.DataFrame) -> None:
        paths = _list_unique_values(samples, _PATH_COLUMNS)
        directories = set(map(os.path.dirname, paths))
        directory_names = {name + os.sep for directory in directories for name in directory.split(os.sep) if name}
        file_names = {name for name in map(os.path.basename, paths) if "." in name or len(name) >= _MIN_ID_LENGTH}
        ids = {name for name in _list_unique_values(samples, _ID_COLUMNS) if len(name) >= _MIN_ID_LENGTH}
        self._private_names = directory_names | file_names | ids
        self._truncated_messages: list[str] = []

    def redact(self, message: str) -> str:
        """Return `message` up to its first example, absolute path, file name or patient ID."""
        name_patterns = [rf"(?<!\w){re.escape(name)}" for name in self._private_names if name in message]
        match = re.search("|".join([_EXAMPLE_PATTERN, _ABSOLUTE_PATH_PATTERN, *name_patterns]), message)
        if match is None:
            return message
        self._truncated_messages.append(message)
        return f"{message[: match.start()].rstrip(' .')} {_OMISSION_MARKER}."

    def write_notes(self, directory: Path) -> None:
        """Write the full text of the truncated messages, if there are any, to notes.txt in `directory`."""
        if self._truncated_messages:
            write_atomically(directory / NOTES_FILE_NAME, "\n".join(self._truncated_messages) + "\n")
