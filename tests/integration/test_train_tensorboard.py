import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from endec.models import ScanModel
from endec.train import train


def load_events(run_directory, split=""):
    return EventAccumulator(str(run_directory / "tensorboard" / split), size_guidance={"images": 0}).Reload()


def load_hyperparameters(run_directory):
    content = load_events(run_directory).PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    values = metadata.parse_session_start_info_plugin_data(content).hparams
    return {key: getattr(value, value.WhichOneof("kind")) for key, value in values.items()}


@pytest.mark.parametrize("split", ["train", "val"])
@pytest.mark.parametrize("metric_name", ["loss", "accuracy"])
def test_tensorboard_overlays_splits_by_epoch(demo_run_directory, split, metric_name):
    history = pd.read_csv(demo_run_directory / "history.csv")
    events = load_events(demo_run_directory, split).Scalars(f"1_overview/{metric_name}")
    assert [event.step for event in events] == history.epoch.tolist()
    assert [event.value for event in events] == pytest.approx(history[f"{split}_{metric_name}"].tolist())


def test_tensorboard_lists_overview_before_class_metrics(demo_run_directory):
    tags = [tag for split in ("", "train", "val") for tag in load_events(demo_run_directory, split).Tags()["scalars"]]
    assert sorted({tag.split("/")[0] for tag in tags})[:3] == ["1_overview", "2_recall", "3_precision"]
    assert "2_recall/glioma" in tags


def test_tensorboard_shows_confusion_matrix_of_each_epoch(demo_run_directory):
    images = load_events(demo_run_directory, "val").Images("7_confusion_matrix")
    assert [image.step for image in images] == pd.read_csv(demo_run_directory / "history.csv").epoch.tolist()


def test_tensorboard_shows_graph(demo_run_directory):
    assert any("Conv2d[C1]" in node.name for node in load_events(demo_run_directory).Graph().node)


def test_tensorboard_table_has_selected_epoch(demo_run_directory):
    events = load_events(demo_run_directory)
    assert metadata.EXPERIMENT_TAG not in events.PluginTagToContent("hparams")  # It would fix the table's columns.
    assert sorted(events.Tags()["scalars"])[:3] == ["best/epoch", "best/val_accuracy", "best/val_loss"]
    history = pd.read_csv(demo_run_directory / "history.csv")
    assert events.Scalars("best/val_loss")[-1].value == pytest.approx(history.val_loss.min())


def test_tensorboard_has_effective_hyperparameters_before_first_step(fast_overrides, tmp_path, monkeypatch):
    def interrupt_step(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(ScanModel, "training_step", interrupt_step)
    with pytest.raises(KeyboardInterrupt):
        train(*fast_overrides, f"run_dir={tmp_path}")
    hyperparameters = load_hyperparameters(tmp_path)
    assert hyperparameters["model.l2"] == 0.0067
    assert hyperparameters["data.size"] == 224
    assert hyperparameters["trainer.precision"] != "auto"
    assert not {"augment.paste", "augment.zoom", "distillation", "data.phantoms", "data.root"} & hyperparameters.keys()
    assert "None" not in hyperparameters.values()


def test_tensorboard_learning_rate_equals_history(custom_model_overrides):
    run_directory = train(*custom_model_overrides, "schedule=linear").folder
    expected = pytest.approx(pd.read_csv(run_directory / "history.csv").learning_rate.tolist())
    assert [event.value for event in load_events(run_directory).Scalars("learning_rate")] == expected
    assert [
        event.value for event in load_events(run_directory, "train").Scalars("6_optimizer/learning_rate")
    ] == expected


def test_train_validates_last_epoch(custom_model_overrides):
    result = train(*custom_model_overrides, "+trainer.check_val_every_n_epoch=10")
    assert pd.read_csv(result.folder / "history.csv").val_loss.notna().tolist() == [False, True]
