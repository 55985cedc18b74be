"""Selection of the run directory under SLURM."""

import pytest

from endec.training.run_directory import resolve_run_directory


@pytest.mark.parametrize("rank_order", [("0", "1"), ("1", "0")], ids=["rank_0_first", "rank_1_first"])
def test_resolve_run_directory_is_shared_only_within_srun_step(tmp_path, monkeypatch, rank_order):
    def resolve_in_task(step_id, rank):
        monkeypatch.setenv("SLURM_STEP_ID", step_id)
        monkeypatch.setenv("SLURM_PROCID", rank)
        options = {"serialized_config": "", "marker_file_name": "config.yaml", "resuming": False}
        with resolve_run_directory(None, "run", **options) as directory:
            return directory

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    first_step_directories = {resolve_in_task("0", rank) for rank in rank_order}
    second_step_directories = {resolve_in_task("1", rank) for rank in rank_order}
    assert len(first_step_directories) == 1
    assert len(second_step_directories) == 1
    assert first_step_directories != second_step_directories
