"""The arguments of `python -m endec.predict`."""

from argparse import ArgumentParser

from endec.cli.options import add_device_argument, add_model_arguments, create_parser


def create_predict_parser() -> ArgumentParser:
    """Create the parser of the `predict` command."""
    parser = create_parser(
        "predict",
        "Predict a class, a confidence and a status (ok, uncertain, unfamiliar or error) for each slice, volume and "
        "DICOM series. If a file cannot be read, the others are still processed and the exit status is 1.",
    )
    parser.add_argument("paths", nargs="+", metavar="PATH", help="images, DICOM files, volumes, directories or zips")
    add_model_arguments(parser)
    add_device_argument(parser)
    parser.add_argument(
        "--channel", type=int, metavar="N", help="read channel N, counted from 0, of each 4D file or color image"
    )
    parser.add_argument("--csv", metavar="FILE", help="write the slice predictions to this file, not to the terminal")
    parser.add_argument("--volumes", metavar="FILE", help="write a CSV row for each volume or series")
    parser.add_argument("--masks", metavar="DIR", help="write the predicted mask of each input, as NIfTI or PNG")
    parser.add_argument("--report", metavar="FILE.html", help="write the viewer with these inputs as one HTML file")
    return parser
