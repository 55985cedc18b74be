import re
from pathlib import Path

from endec import EnDeC

PAGE = (Path(__file__).parents[1] / "docs/models.md").read_text(encoding="utf-8")


def test_models_page_examples_run():
    namespace = {}
    for code in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(code, namespace)
    shapes = [namespace[name].shape for name in ("feature_maps", "logits", "embeddings")]
    assert shapes == [(8, 128, 5, 5), (8, 2), (8, 128)]


def test_models_page_has_current_layer_table():
    assert EnDeC().format_layer_table() in PAGE
