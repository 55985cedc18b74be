"""Rendering of the viewer as one HTML page, with its stylesheets and scripts inlined."""

import base64
import hashlib
import html
import json
from collections.abc import Iterable
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from endec import __version__
from endec.inference.classifier import Classifier
from endec.inference.model_file import MODEL_FILE_NAME, WEIGHTS_DIRECTORY
from endec.viewer.status_text import format_count_labels, get_finding_noun

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("endec.viewer"), autoescape=True, trim_blocks=True)
_STYLESHEET_NAMES = ("viewer.css", "input_list.css", "slice_view.css", "responsive.css")
# These are concatenated in this order into one classic script, so they share their top-level names.
_SCRIPT_NAMES = (
    "common.js",
    "list_order.js",
    "input_list.js",
    "slice_view.js",
    "keyboard.js",
    "downloads.js",
    "uploads.js",
    "main.js",
)


def _read_asset(name: str) -> str:
    """Read the file `name` of the templates directory."""
    return files("endec.viewer").joinpath("templates", name).read_text("utf-8")


def _compute_script_hash(script: str) -> str:
    """Compute the Content-Security-Policy source that allows only `script` to run."""
    return "sha256-" + base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


def _serialize_resource(content: Any) -> Markup:
    """Serialize `content` as JSON for a `<template>` element. Quotes stay unescaped, which keeps a report small."""
    return Markup(html.escape(json.dumps(content), quote=False))


def _format_model_name(classifier: Classifier) -> str:
    """Format the name of the model's file or run, without the directories above it, and its architecture."""
    path = classifier.model.path
    architecture = classifier.model.architecture
    if path is None:
        return architecture
    if path.parent == WEIGHTS_DIRECTORY:
        return f"pretrained {architecture}"
    name = path.parent.name if path.name == MODEL_FILE_NAME else path.name
    return f"{name or path.name} ({architecture})"


def render_page(
    classifier: Classifier, *, upload_limit_mb: int | None = None, resources: Iterable[tuple[str, Any]] = ()
) -> str:
    """Render the served page, which has an `upload_limit_mb`, or a report, which embeds `resources` by URL path."""
    script = "\n".join(map(_read_asset, _SCRIPT_NAMES))
    return _TEMPLATES.get_template("viewer.html").render(
        is_served=upload_limit_mb is not None,
        upload_limit_mb=upload_limit_mb,
        has_segmentation_head=classifier.has_segmentation_head,
        model_name=_format_model_name(classifier),
        finding_noun=get_finding_noun(classifier.classes),
        count_labels=format_count_labels(classifier.classes),
        resources=((path, _serialize_resource(content)) for path, content in resources),
        stylesheet=Markup("\n".join(map(_read_asset, _STYLESHEET_NAMES))),
        script=Markup(script),
        script_hash=_compute_script_hash(script),
        version=__version__,
    )
