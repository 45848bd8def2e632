"""The names in the stored format."""

import json
from dataclasses import fields

import pytest

from pcaserve.model.serialization.format import serialize_part
from pcaserve.model.serialization.schema import STORED_CLASSES
from tests.model.samples import fit_version, make_low_rank_rows

RELEASED_FIELDS = {
    "Model": "document projection calibration unnamed_width",
    "Calibration": "count quantiles anchor tail_index freedom ceiling",
    "Spectrum": "count mean scale variances eigenvalues axes",
    "Standard": "spectrum explained_variance whiten components",
    "Probabilistic": "spectrum explained_variance whiten components",
    "Sparse": "spectrum explained_variance whiten components",
    "Kernel": "spectrum explained_variance whiten feature_map inner inverse deciles",
    "FeatureMap": "mean scale kernel gamma degree coef0 landmarks normaliser",
    "Inverse": "intercept slope centres gamma correction",
    "Memory": "training tally labels ids",
    "Training": "n_rows moments sample positions kept held_out",
    "Moments": "count origin offset spread",
    "Tally": "digest n_dropped n_strays strays suspects",
}


@pytest.mark.parametrize(("stored_name", "field_names"), RELEASED_FIELDS.items())
def test_released_field_names_and_order_are_unchanged(stored_name, field_names):
    expected_names = field_names.split()
    assert list(dict(STORED_CLASSES.values())[stored_name])[: len(expected_names)] == expected_names


@pytest.mark.parametrize("stored_class", STORED_CLASSES)
def test_schema_covers_every_dataclass_field(stored_class):
    assert len(STORED_CLASSES[stored_class][1]) == len(fields(stored_class))


def test_array_keys_are_stored_field_paths():
    serialized_part = serialize_part(fit_version(make_low_rank_rows(30, 4, 2)).training_state)
    assert "memory.training.moments.spread" in serialized_part.arrays
    assert json.loads(serialized_part.metadata)["content"]["kind"] == "Memory"
