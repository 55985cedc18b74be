import numpy as np
import pytest

from endec.models import EnDeC
from endec.models.schedulers import SCHEDULERS, create_plateau_scheduler, create_scheduler_config


def record_linear_schedule(step_count):
    optimizer = EnDeC().create_optimizer()
    scheduler = create_scheduler_config(SCHEDULERS["linear"], optimizer, lambda: step_count, {})["scheduler"]
    learning_rates = []
    for _ in range(step_count):
        learning_rates.append(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()
    return learning_rates


def test_plateau_scheduler_halves_learning_rate_after_five_epochs():
    optimizer = EnDeC().configure_optimizers()["optimizer"]
    scheduler = create_plateau_scheduler(optimizer)
    learning_rates = []
    for loss in [1.0] + [0.99995] * 10:  # An improvement smaller than Keras's min_delta.
        scheduler.step(loss)
        learning_rates.append(optimizer.param_groups[0]["lr"])
    assert learning_rates == [1e-3] * 5 + [5e-4] * 5 + [2.5e-4]


@pytest.mark.parametrize("step_count", [1, 10, 100])
def test_linear_scheduler_ends_near_zero(step_count):
    learning_rates = record_linear_schedule(step_count)
    assert 0 < min(learning_rates) == learning_rates[-1] < 1e-6


def test_linear_scheduler_peaks_after_first_tenth():
    learning_rates = record_linear_schedule(100)
    assert np.argmax(learning_rates) == 9
    assert learning_rates[54] == pytest.approx(5e-4, rel=0.01)
