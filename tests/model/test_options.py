"""The lists of options in the model, the numerical configuration and the manual agree."""

import re
from dataclasses import fields
from pathlib import Path

import pytest

from pcaserve.model import FitOptions
from pcaserve.operations.options import FitRequest, PartialFitRequest
from pcaserve.operations.scoring import SCORING_OPERATIONS
from pcaserve.pca.core.config import FitConfig

DOCS = Path(__file__).parents[2] / "docs"
# Derived from the columns of the table, and not set by an option of the same name.
DERIVED_CONFIG_FIELDS = {"weighted", "indicator_columns"}


def test_every_config_field_is_an_option_with_the_same_default():
    assert {field.name for field in fields(FitConfig)} - DERIVED_CONFIG_FIELDS <= FitOptions.model_fields.keys()
    assert FitOptions().to_config() == FitConfig()


@pytest.mark.parametrize(
    "request_class",
    [FitRequest, PartialFitRequest, *(operation.request_class for operation in SCORING_OPERATIONS.values())],
)
def test_every_option_is_documented(request_class):
    manual = "".join(page.read_text() for page in DOCS.glob("*.md"))
    documented_names = set(re.findall(r"`(\w+)[`=]", manual))
    assert request_class.model_fields.keys() <= documented_names
