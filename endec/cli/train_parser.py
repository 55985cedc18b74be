"""The argument parser of `python -m endec.train`."""

import argparse

from endec.cli.options import add_allow_import_argument, add_quiet_argument
from endec.training.hydra_adapter.composition import list_presets
from endec.training.hydra_adapter.config_dump import CONFIG_SCOPES, INFO_TOPICS

_EPILOG = """\
groups:
{groups}

values:
  data.root=PATH trainer.max_epochs=N seed=N folds=K init=MODEL run_dir=DIR resume=DIR
  and every other key that --cfg prints

examples:
  python -m endec.train experiment=demo
  python -m endec.train optimizer=adamax data.root="archive (1).zip"
  python -m endec.train data=folder data.root=scans/ folds=5
  python -m endec.train model=custom model._target_=mynet.Small +model.width=8
  python -m endec.train -m optimizer=adam,adamax,rmsprop seed=1,2,3
  python -m endec.train resume=runs/my-run
"""


def create_train_parser() -> argparse.ArgumentParser:
    """Create the parser, whose help text lists the presets of each config group."""
    group_lines = [f"  {group}={'|'.join(presets)}" for group, presets in list_presets().items()]
    parser = argparse.ArgumentParser(
        prog="python -m endec.train",
        description="Train a model, test it once, and write a run directory with a report.",
        epilog=_EPILOG.format(groups="\n".join(group_lines)),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    parser.add_argument(
        "-m", "--multirun", action="store_true", help="run each combination of KEY=A,B and compare the results"
    )
    parser.add_argument("-c", "--cfg", nargs="?", const="job", choices=CONFIG_SCOPES, help="print the config and exit")
    parser.add_argument(
        "-i", "--info", nargs="?", const="all", choices=INFO_TOPICS, help="print Hydra's information and exit"
    )
    # Accepted as in any Hydra application, although --cfg always resolves interpolations.
    parser.add_argument("--resolve", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("-cd", "--config-dir", metavar="DIR", help="a directory of additional Hydra presets")
    parser.add_argument("--config", metavar="FILE", help="start from a run's config.yaml, to reproduce the run")
    add_allow_import_argument(parser)
    add_quiet_argument(parser)
    return parser
