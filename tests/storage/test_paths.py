"""Source listing, confinement to the data roots, and staged output."""

import os
from pathlib import Path

import pytest

from pcaserve.datasets.formats import get_file_format, validate_source_formats
from pcaserve.errors import PcaserveError
from pcaserve.storage import DataRoots, get_store
from pcaserve.storage.source_listing import list_source
from tests.jobs.support import list_files, make_arrow_table, make_correlated_rows


@pytest.fixture
def data_root(tmp_path):
    for name in ("data/set/part-10.csv", "data/set/part-2.csv", "data/set/y=1/a.csv", "data-private/secret.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("a,b\n1,2\n")
    return tmp_path / "data"


def list_names(data_root, source):
    return [file.name.removeprefix(f"{data_root}/") for file in list_source(DataRoots([str(data_root)]), str(source))]


def capture_error_code(function, *arguments):
    with pytest.raises(PcaserveError) as exception_info:
        function(*arguments)
    return exception_info.value.code


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("set", ["set/part-2.csv", "set/part-10.csv", "set/y=1/a.csv"]),
        ("set/**", ["set/part-2.csv", "set/part-10.csv", "set/y=1/a.csv"]),
        ("**/*.csv", ["set/part-2.csv", "set/part-10.csv", "set/y=1/a.csv"]),
        ("set/*.csv", ["set/part-2.csv", "set/part-10.csv"]),
        ("*/y=[0-9]", ["set/y=1/a.csv"]),
        ("set/part-?.csv", ["set/part-2.csv"]),
    ],
)
def test_directories_and_globs_skip_non_data_files(data_root, source, expected):
    (data_root / "set/_temporary").mkdir()
    for name in ("_SUCCESS", ".part-2.csv.crc", ".hidden.csv", "README.md", "_temporary/part-3.csv"):
        (data_root / "set" / name).touch()
    assert list_names(data_root, source) == expected


def test_literal_name_with_brackets_takes_precedence_over_glob(data_root):
    (data_root / "sales [2024].csv").touch()
    assert list_names(data_root, data_root / "sales [2024].csv") == ["sales [2024].csv"]


def test_symlinks_within_roots_are_followed_without_duplicates(data_root):
    (data_root / "set/y=1/back").symlink_to(data_root / "set")
    (data_root / "set/latest.csv").symlink_to("part-10.csv")
    assert list_names(data_root, "set") == ["set/latest.csv", "set/part-2.csv", "set/y=1/a.csv"]


@pytest.mark.parametrize(
    "source",
    [
        "../data-private/secret.csv",
        "set/../../data-private/*.csv",
        "../data*/secret.csv",
        "../absent.csv",
        "{data}-private/secret.csv",
        "symlink/secret.csv",
        "symlink/../data-private",
        "sy*/*.csv",
        "set",
        "set/*.csv",
        "file://{data}/set/part-2.csv",
    ],
)
def test_paths_outside_roots_are_rejected(data_root, source):
    (data_root / "symlink").symlink_to(data_root.parent / "data-private")
    (data_root / "set/leak.csv").symlink_to(data_root.parent / "data-private/secret.csv")
    assert capture_error_code(list_names, data_root, source.format(data=data_root)) == "outside_data_roots"


@pytest.mark.parametrize(
    "location", ["s3://b/data-private/x.csv", "s3://b/data/../x.csv", "s3://b//data/x.csv", "s3://bb/data/x", "s3://b"]
)
def test_s3_root_matches_whole_path_segments(location):
    roots = DataRoots(["s3://b/data/"])
    assert roots.resolve_path("x.csv") == "s3://b/data/x.csv"
    assert capture_error_code(roots.resolve_path, location) == "outside_data_roots"


def test_symlink_created_after_listing_is_rejected(data_root):
    (file,) = list_source(DataRoots([str(data_root)]), "set/y=1")
    (data_root / "set/y=1").rename(data_root.parent / "moved")
    (data_root / "set/y=1").symlink_to(data_root.parent / "moved")
    assert capture_error_code(file.open().__enter__) == "path_changed"


def test_invalid_and_missing_sources_are_rejected(data_root):
    os.mkfifo(data_root / "pipe.csv")
    for source in ("pipe.csv", "a\0.csv", "*/../set", "x" * 300):
        assert capture_error_code(list_names, data_root, source) == "invalid_path"
    for source in ("absent.csv", "set/*.npy", "absent/*"):
        assert capture_error_code(list_names, data_root, source) == "source_not_found"


@pytest.mark.parametrize(("name", "code"), [("z.parquet", "mixed_formats"), ("z.csv.zst", "unsupported_media_type")])
def test_file_of_other_format_fails_validation(data_root, name, code):
    (data_root / "set" / name).touch()
    assert capture_error_code(validate_source_formats, list_source(DataRoots([str(data_root)]), "set")) == code


def publish_output(path, before_publish, overwrite=False):
    with get_store(str(path)).stage_output(str(path), 0, lambda handle: None) as output:
        output.stream.write(b"job output")
        output.finalize_output()
        before_publish()
        output.publish_output(overwrite)


def test_destination_created_during_job_is_not_overwritten(tmp_path):
    path = tmp_path / "out.csv"
    assert capture_error_code(publish_output, path, lambda: path.write_text("existing")) == "destination_exists"
    assert (list_files(tmp_path), path.read_text()) == (["out.csv"], "existing")
    publish_output(path, lambda: None, overwrite=True)
    assert (list_files(tmp_path), path.read_text()) == (["out.csv"], "job output")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_full_disk_is_reported_and_staged_file_is_removed(tmp_path):
    path, chunk = str(tmp_path / "out.parquet"), make_arrow_table(make_correlated_rows(10_000, 4))

    def write_to_full_device():
        with (
            get_store(path).stage_output(path, 0, lambda handle: None) as output,
            Path("/dev/full").open("wb") as full_device,
        ):
            os.dup2(full_device.fileno(), output.stream.fileno())
            get_file_format(path).write_file(output.stream, [chunk], 10_000)

    assert capture_error_code(write_to_full_device) == "storage_full"
    assert not list_files(tmp_path)


def test_symlink_created_during_write_receives_no_output(data_root):
    outside_directory = data_root.parent / "data-private"
    assert (
        capture_error_code(
            publish_output, data_root / "new/out.csv", lambda: (data_root / "new").symlink_to(outside_directory)
        )
        == "path_changed"
    )
    assert list_files(outside_directory) == ["secret.csv"]


def test_partition_directory_with_leading_underscore_is_listed(data_root):
    (data_root / "set/y=1").rename(data_root / "set/_day=1")
    assert "set/_day=1/a.csv" in list_names(data_root, "set")
