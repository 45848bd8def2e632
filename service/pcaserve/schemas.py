"""Pydantic base classes for responses and options, and option parsing."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from pcaserve.errors import Invalid


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)


class Options(Record):
    model_config = ConfigDict(extra="forbid")


def parse_options[T: BaseModel](options_class: type[T], values: Mapping[str, Any]) -> T:
    """Validate `values` as `options_class`, and raise `Invalid` for the first unknown or invalid option."""
    try:
        return options_class.model_validate(values)
    except ValidationError as error:
        raise build_option_error(error.errors()[0], list(options_class.model_fields)) from None


def build_option_error(error_details: Mapping[str, Any], valid_names: Sequence[str] = ()) -> Invalid:
    """Convert one entry of pydantic's `ValidationError.errors()` to an error that names the option."""
    name = ".".join(map(str, error_details["loc"]))[:100]
    if error_details["type"] == "extra_forbidden":
        suggestion = "".join(f" Did you mean {match}?" for match in get_close_matches(name, valid_names, n=1))
        option_list = f" The options are {', '.join(valid_names)}." if valid_names else ""
        return Invalid("unknown_option", f"There is no option {name!r} here.{suggestion}{option_list}", option=name)
    if error_details["type"] == "missing":
        return Invalid("invalid_option", f"{name} is required.", option=name)
    reason = error_details["msg"].removeprefix("Value error, ")
    return Invalid("invalid_option", f"{name} cannot be {error_details.get('input')!r:.100}: {reason}.", option=name)
