"""The command line of `python -m endec.evaluate`."""

from argparse import Namespace

from endec.cli.options import (
    add_classes_argument,
    add_dataset_arguments,
    add_device_argument,
    add_model_arguments,
    create_parser,
)


def parse_evaluate_arguments(argv: list[str]) -> Namespace:
    """Parse `argv` into the keyword arguments of `evaluate`."""
    parser = create_parser(
        "evaluate",
        "Evaluate a model on a labeled dataset, excluding the images that it was trained on. Classes are matched by "
        "name. A yes/no dataset evaluates any model on binary tumor detection.",
    )
    add_dataset_arguments(parser)
    add_model_arguments(parser)
    parser.add_argument(
        "--robustness", action="store_true", help="also evaluate under noise, blur, contrast changes and rotation"
    )
    parser.add_argument("--skip-unreadable", action="store_true", help="list unreadable files and exclude them")
    add_device_argument(parser)
    parser.add_argument(
        "--predictions",
        metavar="FILE.csv",
        help="evaluate this file instead of a model, separately for leaked and unleaked images",
    )
    parser.add_argument(
        "--trained-on",
        metavar="DATA",
        help="the dataset that the model or the predictions were trained on, if endec does not know it",
    )
    parser.add_argument(
        "--no-match-patient-ids",
        dest="match_patient_ids",
        action="store_false",
        help="DATA reuses the patient IDs of the training data for other people, so compare only the pixels",
    )
    add_classes_argument(parser)

    arguments = parser.parse_args(argv)
    if arguments.classes and not arguments.predictions:
        parser.error("--classes requires --predictions")
    return arguments
