"""Archive validation: corrupted files, and invalid files with a valid checksum."""

import io
import json
import zipfile
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pcaserve.errors import Invalid, TooLarge
from pcaserve.model import FitOptions, fit_model_incrementally, fit_new_model
from pcaserve.model.serialization import archive as archive_module
from pcaserve.model.serialization.archive import Archive, append_checksum, read_archive, write_archive
from pcaserve.tables import Table
from tests.client.samples import FEATURES, make_rows

METHODS = ["standard", "probabilistic", "sparse", "kernel"]


def serialize_archive(result):
    return bytes(write_archive(Archive("plant", 1, result.model, result.training_state)))


@cache
def export_archive(method="standard"):
    table = Table(make_rows(30), tuple(FEATURES), ids=[str(row) for row in range(30)], id_column="tag")
    return serialize_archive(fit_new_model(table, FitOptions(method=method, n_components=2)))


def load_archive_contents(method="standard"):
    with np.load(io.BytesIO(export_archive(method))) as file:
        arrays = dict(file)
    manifest = json.loads(arrays.pop("manifest").tobytes())
    return {part: json.loads(manifest[part]) for part in ("model", "memory")}, arrays


def build_archive(parts, arrays, save_arrays=np.savez):
    manifest = {"name": "plant", "version": 1} | {name: json.dumps(part) for name, part in parts.items()}
    file = io.BytesIO()
    save_arrays(file, manifest=np.frombuffer(json.dumps(manifest).encode(), np.uint8), **arrays)
    return bytes(append_checksum(file))


def assert_rejected(archive_bytes):
    with pytest.raises(Invalid) as exc_info:
        read_archive(archive_bytes)
    assert exc_info.value.code == "bad_archive"
    return exc_info.value.detail


def iterate_json_entries(node):
    """Yield the container and key of every value in a JSON document."""
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from iterate_json_entries(node[key])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (make_rows(3), {}),
        (make_rows(3)[:, :1], {}),
        (np.random.default_rng(0).normal(size=(5, 100)), {"whiten": True}),
        (np.float32(make_rows(20) + 1e4), {"scale": False}),
        (make_rows(20) * 1e-12, {"n_components": "elbow"}),
        (np.column_stack([make_rows(20), np.full(20, 14.62)]), {"exclude": ["x0"], "tags": ["é"]}),
        (np.where(np.eye(40, 4), np.nan, make_rows(40)), {"missing": "drop", "outliers": "drop"}),
    ],
)
def test_archive_of_any_fit_round_trips(method, rows, options):
    archive_bytes = serialize_archive(fit_new_model(Table(rows), FitOptions(method=method, **options)))
    assert bytes(write_archive(read_archive(archive_bytes))) == archive_bytes


def test_partial_fit_beyond_sample_size_round_trips():
    parent = fit_new_model(Table(make_rows(10_500)), FitOptions())
    result = fit_model_incrementally(Table(make_rows(50, seed=1)), parent)
    assert read_archive(serialize_archive(result)).model.metadata.n_samples == 10_550


def test_download_has_no_feature_statistics():
    model = read_archive(export_archive()).model
    assert model.feature_statistics is not None
    assert read_archive(bytes(write_archive(Archive("plant", 1, model)))).model.feature_statistics is None


def test_every_truncation_and_bit_flip_is_rejected():
    archive_bytes = export_archive()
    for offset in range(len(archive_bytes)):
        assert_rejected(archive_bytes[:offset])
        assert_rejected(archive_bytes[:offset] + bytes([archive_bytes[offset] ^ 1]) + archive_bytes[offset + 1 :])
    assert_rejected(archive_bytes + b"\n")


@pytest.mark.parametrize("method", ["standard", "kernel"])
def test_each_array_is_checked_for_type_shape_and_finiteness(method):
    parts, arrays = load_archive_contents(method)
    assert read_archive(build_archive(parts, arrays)).version == 1
    for name, array in arrays.items():
        replacements = [np.ones_like(array, np.float32), array[None], array.astype(object)]
        if array.dtype == float:
            replacements.append(np.full_like(array, np.inf))
        if array.ndim == 2 and "quantiles" not in name:
            replacements.append(array[:, 1:])
        elif array.size and "eigenvalues" not in name:
            replacements.append(array[1:])
        for replacement in replacements:
            assert_rejected(build_archive(parts, arrays | {name: replacement}))
        assert_rejected(build_archive(parts, {other_name: arrays[other_name] for other_name in arrays.keys() - {name}}))


@pytest.mark.parametrize(
    ("name", "modify_array"),
    [
        ("model.projection.spectrum.scale", lambda array: array * 0),
        ("model.projection.explained_variance", lambda array: array * 2),
        ("model.calibration.anchor", lambda array: array * 2),
        ("memory.training.positions", lambda array: array[::-1]),
        ("memory.training.kept", lambda array: ~array),
    ],
)
def test_inconsistent_arrays_are_rejected(name, modify_array):
    parts, arrays = load_archive_contents()
    assert_rejected(build_archive(parts, arrays | {name: modify_array(arrays[name])}))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("features", FEATURES[1:]),
        ("features", ["a"] * 4),
        ("features", ["\ud800", "b", "c", "d"]),
        ("options", {}),
        ("n_components", 3),
        ("missing", "guess"),
        ("whiten", "no"),
        ("ids", ["one"]),
        ("n_rows", -1),
        ("kind", "os.system"),
        ("format", 99),
    ],
)
def test_invalid_metadata_is_rejected(key, value):
    parts, arrays = load_archive_contents()
    for container, entry_key in iterate_json_entries(parts):
        if entry_key == key:
            container[key] = value
    assert_rejected(build_archive(parts, arrays))


@settings(max_examples=150)
@given(
    st.sampled_from(METHODS),
    st.integers(0, 10**6),
    st.sampled_from([None, -1, 0, 0.0, 10**400, 1e308, "x", [], {}, True]),
)
def test_mutated_metadata_is_rejected_or_scores_finitely(method, index, value):
    parts, arrays = load_archive_contents(method)
    entries = list(iterate_json_entries(parts))
    container, key = entries[index % len(entries)]
    container[key] = value
    try:
        archive = read_archive(build_archive(parts, arrays))
    except Invalid:
        return
    assert np.isfinite(archive.model.projection.compute_statistics(make_rows(3))).all()


def test_compressed_archive_is_rejected():
    parts, arrays = load_archive_contents()
    archive_bytes = build_archive(parts, arrays | {"padding": np.zeros(10**6)}, np.savez_compressed)
    assert "compressed" in assert_rejected(archive_bytes)


def test_oversized_shape_in_header_is_rejected_before_allocation():
    header, file = io.BytesIO(), io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**15,)})
    with zipfile.ZipFile(file, "w") as zip_file:
        zip_file.writestr("manifest.npy", header.getvalue())
    assert "not a plain array" in assert_rejected(bytes(append_checksum(file)))


def test_member_count_and_manifest_size_are_limited(monkeypatch):
    parts, arrays = load_archive_contents()
    extra_arrays = {f"a{index}": np.zeros(1) for index in range(300)}
    assert "more than 256 members" in assert_rejected(build_archive(parts, arrays | extra_arrays))
    monkeypatch.setattr(archive_module, "MAX_MANIFEST_BYTES", 100)
    with pytest.raises(TooLarge):
        read_archive(export_archive())
