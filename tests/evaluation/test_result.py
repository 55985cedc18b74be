import json
import tarfile
from pathlib import Path

import pytest

from endec.errors import EndecError
from endec.evaluation.result import Result

FIXTURES_DIRECTORY = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module", params=["format-1", "format-2"])
def stored_results(request, tmp_path_factory):
    """The results of all finished runs and folds that a release wrote."""
    directory = tmp_path_factory.mktemp(request.param)
    with tarfile.open(FIXTURES_DIRECTORY / f"{request.param}.tar.xz") as archive:
        members = [member for member in archive if member.name.endswith("metrics.json")]
        archive.extractall(directory, members, filter="data")
    results = [Result(path.parent) for path in directory.rglob("metrics.json")]
    assert results
    return results


def test_parsed_metrics_round_trip_stored_files(stored_results):
    for result in stored_results:
        assert result.parsed_metrics.to_dict() == result.metrics


def test_result_repr_summarizes_stored_files(stored_results):
    for result in stored_results:
        assert repr(result).startswith(f"Accuracy {result.metrics['test']['accuracy']:.1%} ")
        assert repr(result).endswith(f"Directory: {result.folder}")


def test_result_rejects_unfinished_run(tmp_path):
    with pytest.raises(EndecError, match=r"has no valid metrics\.json"):
        repr(Result(tmp_path))


def test_result_names_missing_key(tmp_path):
    (tmp_path / "metrics.json").write_text(json.dumps({"title": "run"}))
    with pytest.raises(EndecError, match="is invalid at the key split"):
        repr(Result(tmp_path))
