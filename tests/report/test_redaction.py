import pandas as pd
import pytest

from endec.report.redaction import MessageRedactor

SAMPLES = pd.DataFrame({"path": ["/data/normal/Jane Doe/Roe 1.png"], "source_patient": ["MRN778899"]})


@pytest.mark.parametrize(
    "detail",
    ["such as x y", "/home/Jane Doe/a.csv", "C:\\Jane Doe\\a.csv", "Jane Doe/a.png", "Roe 1.png", "MRN778899"],
)
def test_redact_truncates_message_at_private_detail(detail):
    assert MessageRedactor(SAMPLES).redact(f"Skipped 1 {detail}. More.") == "Skipped 1 (continued in notes.txt)."


@pytest.mark.parametrize("message", ["The data has 1 normal image.", "Labels are yes/no, in train/ and test/."])
def test_redact_keeps_message_without_private_detail(message):
    assert MessageRedactor(SAMPLES).redact(message) == message
