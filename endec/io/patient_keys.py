"""The one rule by which patient IDs are compared, whether they come from a manifest, a path or a file header."""

import re
import unicodedata

GENERATED_ID_PREFIX = "endec-"  # The prefix of the IDs that endec numbers anew in each dataset.
PATIENT_WORD_PATTERN = "patient|pat|pt|pid|subject|subj|sub|participant|case"

# An ID of a public collection identifies the same patient in any directory and in any dataset.
_COLLECTION_ID_FORMATS = (
    r"tcga[-_. ][a-z0-9]{2}[-_. ][a-z0-9]{4}",
    r"brats1\d_(?:2013|tcia\d*|cbica|tmc)_[a-z0-9]+",
    r"brats(?:20\d\d|\d*[-_][a-z]+)?[-_]\d+",
    r"ixi\d{3}",
    r"oas\d_?\d{4}",  # OASIS
    r"\d{3}_s_\d{4}",  # ADNI
    r"(?:upenn-gbm|ucsf-pdgm)-\d+",
)
COLLECTION_ID_PATTERN = re.compile(rf"(?<![a-z0-9])({'|'.join(_COLLECTION_ID_FORMATS)})(?![0-9])")

_ZERO_DECIMALS_PATTERN = re.compile(r"^(\d+)[.,]0+$")
_TOKEN_PATTERN = re.compile(r"\d+|\D+")
_SEPARATOR_CATEGORIES = ("P", "S", "Z", "C")  # Unicode punctuation, symbols, spaces and control characters
_GENERIC_PREFIX_PATTERN = re.compile(rf"^(?:{PATIENT_WORD_PATTERN}|p)?(?:id|no|nr)?(?=\d)")
_BIDS_PREFIX = "sub-"


def _normalize_token(token: str) -> str:
    """Return a run of digits without leading zeros, or any other `token` without separators and accents."""
    if token.isdecimal():
        return "".join(str(int(digit)) for digit in token).lstrip("0") or "0"
    return "".join(
        character
        for character in token
        if not unicodedata.combining(character)
        and not unicodedata.category(character).startswith(_SEPARATOR_CATEGORIES)
    )


def normalize_patient_id(patient_id: object) -> str:
    """Return a key that is equal for all spellings of `patient_id`, or "" if it is None or empty.

    Case, accents, separators, leading zeros and a generic prefix are ignored, so `P001`, `patient_1` and `1.0` are
    equal. An ID that contains one of a public collection, as `TCGA_CS_4941_19960909` does, equals that ID.
    """
    text = "" if patient_id is None else unicodedata.normalize("NFKD", str(patient_id)).casefold().strip()
    collection_match = COLLECTION_ID_PATTERN.search(text)
    if collection_match:
        text = collection_match[1]
    text = _ZERO_DECIMALS_PATTERN.sub(r"\1", text.removeprefix(_BIDS_PREFIX))
    # Adjacent numbers stay separated, because `1-12` is not `11-2`.
    key = "".join(_normalize_token(token) or "-" for token in _TOKEN_PATTERN.findall(text)).strip("-")
    return _GENERIC_PREFIX_PATTERN.sub("", key) or text
