import zipfile

from helpers import save_image
from io_helpers import SMALL_IMAGE, read_slices

from endec.data.sources.dataset_loading import read_labeled_dataset


def test_zip_with_backslashes_has_class_directories(tmp_path):
    content = save_image(tmp_path / "a.png", SMALL_IMAGE).read_bytes()
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for name in ("data\\", "data\\glioma\\a.png", "data\\normal\\a.png"):
            archive.writestr(name, content if name.endswith(".png") else b"")
    samples = read_labeled_dataset(str(tmp_path / "data.zip")).table
    assert samples.label.tolist() == ["glioma", "normal"]
    assert (read_slices(samples.path[0])[0] == SMALL_IMAGE).all()
