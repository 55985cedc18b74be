"""The files that the report of a run or an evaluation links, with their descriptions."""

from endec.evaluation.result import PREDICTIONS_FILE_NAME, VOLUMES_FILE_NAME
from endec.report.redaction import NOTES_FILE_NAME

RESULT_FILES = {
    PREDICTIONS_FILE_NAME: "The path and prediction of each test image.",
    VOLUMES_FILE_NAME: "The path and prediction of each test volume.",
    "split.csv": "The split of each included image.",
    "left_out.csv": "Each excluded image, with the reason.",
    NOTES_FILE_NAME: "The full text of the notes that name a file or a patient.",
    "history.csv": "The metrics of each epoch.",
    "config.yaml": "The complete configuration.",
    "figures": "The figures as PNG and PDF files.",
}
