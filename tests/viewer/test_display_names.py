"""The names of inputs, which must be distinct and reveal no directory above the paths that were passed."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from endec.io.discovery import InputSource
from endec.viewer.display_names import DisplayNames, find_unused_name

pytestmark = pytest.mark.skipif(os.name == "nt", reason="uses POSIX paths")


@pytest.mark.parametrize(
    ("paths", "file_paths", "expected"),
    [
        (["/doe/scans"], ["/doe/scans/a/1.png"], ["a/1.png"]),
        (["/doe/scans", "/mnt/2.png"], ["/doe/scans/1.png", "/mnt/2.png"], ["scans/1.png", "2.png"]),
        (["/doe/t1.nii.gz", "/roe/t1.nii.gz"], ["/doe/t1.nii.gz", "/roe/t1.nii.gz"], ["t1.nii.gz", "t1_2.nii.gz"]),
        (["01/t1.nii", "../02/t1.nii"], ["01/t1.nii", "../02/t1.nii"], ["01/t1.nii", "02/t1.nii"]),
        (["."], ["."], ["input"]),
    ],
    ids=["one-directory", "unrelated-roots", "equal-names", "relative-paths", "working-directory"],
)
def test_get_name_omits_directories_above_roots(paths, file_paths, expected):
    names = DisplayNames(paths, [])
    assert [names.get_name(os.path.abspath(path)) for path in file_paths] == expected


def test_get_name_omits_directory_of_series_passed_as_files():
    file_paths = ("/doe/IM1", "/doe/IM2")
    names = DisplayNames(file_paths, [InputSource("/doe", file_paths, is_series=True)])
    assert names.get_name("/doe") == "IM1#series"


@settings(derandomize=True, max_examples=30)
@given(st.lists(st.tuples(st.lists(st.sampled_from(["doe", "doe 2"]), max_size=3), st.sampled_from("ab")), min_size=1))
def test_remove_directories_omits_all_ancestors(components):
    roots = [os.path.join("/doe", *directories, name) for directories, name in components]
    names = DisplayNames(roots, [])
    for root in roots:
        assert "doe" not in names.remove_directories(f"Cannot read '{root}/1.hdr' or {root}.raw in {root}.")


@pytest.mark.parametrize(
    ("name", "expected"),
    [("a/post.nii.gz", "a/post_2.nii.gz"), ("1.2.840", "1.2.840_2"), ("IM1#series", "IM1_2#series")],
)
def test_find_unused_name_keeps_extension(name, expected):
    assert find_unused_name(name, {name}) == expected
