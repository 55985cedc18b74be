"""Misuse of `train()`."""

import re
from pathlib import Path

import pytest
from torch import nn

from endec.train import train


@pytest.mark.parametrize(
    ("arguments", "keywords", "expected_message"),
    [
        (["-m", "seed=1,2"], {}, "Call it in a loop"),
        (["hydra.mode=MULTIRUN"], {}, "Call it in a loop"),
        (["--config-dir=presets"], {}, "config_dir=DIRECTORY"),
        (["--cfg", "job"], {}, "python -m endec.train --cfg"),
        ([["seed=1"]], {}, "train(*overrides)"),
        ([{"seed": 1}], {}, "not a mapping"),
        (["optimizer=adamax seed=1"], {}, "train('optimizer=adamax', 'seed=1')"),
        (["adamax"], {}, 'train("optimizer=adamax")'),
        ([Path(__file__).parent], {}, '"data=folder"'),
        ([nn.Identity()], {}, "as model="),
        ([], {"optimizer": "adamax"}, "train('optimizer=adamax')"),
        ([], {"config": {"seed": 1}}, "config must be a path"),
    ],
)
def test_train_names_right_call(arguments, keywords, expected_message):
    with pytest.raises(ValueError, match=re.escape(expected_message)):
        train(*arguments, **keywords)
