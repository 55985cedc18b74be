"""The file name conventions of public datasets that identify augmented copies. A name never identifies a patient."""

import pandas as pd

_CRYSTAL_CLEAN_PATTERN = r"^(?P<directory>.*[/\\])(?P<stem>[GMPN]_\d+)(?:_(?P<augmentation>BR|DA|HF|VF|RO|SP)_)?\.\w+$"
_ROBOFLOW_PATTERN = r"([^/\\]+)\.rf\.[0-9A-Za-z]{20,32}\.\w+$"
_CONFIRMED_COPY_FRACTION = 0.5  # A directory's names are trusted if the pixels confirm more than this fraction.
_MAX_ROBOFLOW_IMAGE_COUNT = 12  # More unique images than this under one name are not variants of one source image.


def is_crystal_clean_copy(samples: pd.DataFrame) -> pd.Series:
    """Return whether each file is named like an augmented copy in Crystal Clean, such as `G_12_RO_.jpg`."""
    return samples.path.str.extract(_CRYSTAL_CLEAN_PATTERN).augmentation.notna()


def get_crystal_clean_keys(samples: pd.DataFrame, duplicate_ids: pd.Series) -> pd.Series:
    """Return a key that `G_12_RO_.jpg` shares with `G_12.jpg` in the same directory, or a missing value.

    Keys are only assigned in directories where `duplicate_ids` confirm most names of augmented copies.
    """
    names = samples.path.str.extract(_CRYSTAL_CLEAN_PATTERN).dropna(subset="stem")
    keys = names.directory + names.stem
    named_ids = duplicate_ids[names.index]
    has_namesake_duplicate = named_ids.groupby([keys, named_ids]).transform("size") > 1
    confirmed_fractions = has_namesake_duplicate[names.augmentation.notna()].groupby(names.directory).mean()
    trusted_directories = confirmed_fractions.index[confirmed_fractions > _CONFIRMED_COPY_FRACTION]
    return keys.where(names.directory.isin(trusted_directories)).reindex(samples.index)


def get_roboflow_keys(samples: pd.DataFrame, duplicate_ids: pd.Series, patients: pd.Series) -> pd.Series:
    """Return a key that the files `NAME_jpg.rf.HASH.jpg` of one name and class share, or a missing value.

    Different source images may have had the same name. The key therefore only keeps files in the same split, and it is
    dropped if they belong to several patients or contain too many unique images.
    """
    keys = samples.path.str.extract(_ROBOFLOW_PATTERN)[0] + "/" + samples.label
    has_one_patient = patients.groupby(keys).transform("nunique") <= 1
    has_few_images = duplicate_ids.groupby(keys).transform("nunique") <= _MAX_ROBOFLOW_IMAGE_COUNT
    return keys.where((has_one_patient & has_few_images).fillna(False).astype(bool))
