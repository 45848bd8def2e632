"""Exceptions that are reported to the caller. The API maps each class to an HTTP status."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

OptionFormatter = Callable[[str, str], str]


class Remedy(NamedTuple):
    """An option value that resolves an error. A list is added to the option's values; None means any value."""

    option: str
    value: str | int | float | bool | list[str] | None = None


def format_query_option(option: str, value: str) -> str:
    """Format an option as a query parameter."""
    return f"{option}={value}"


class PcaserveError(Exception):
    """An error whose parts are stored separately, so that each interface can format them.

    Attributes:
        code: Stable identifier of the condition.
        message: The cause, without the location or the hint.
        hint: Advice that no option expresses, or None.
        remedies: Alternative option values, each of which resolves the error.
        errors: Every error of the request, if it was checked for several.
        fields: The location (`file`, `line` from 1, `row` from 0, `column`, `option`) and any other data.
    """

    def __init__(
        self,
        code: str,
        message: str = "",
        *,
        hint: str | None = None,
        remedies: Sequence[Remedy] = (),
        errors: Sequence[Self] = (),
        detail: str | None = None,
        **fields: Any,
    ) -> None:
        # Pickle calls the class with these arguments, and then restores the attributes.
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.hint = hint
        self.remedies = tuple(remedies)
        self.errors = tuple(errors)
        self.fields = {name: value for name, value in fields.items() if value is not None}
        self._formatted_detail = detail

    def __str__(self) -> str:
        return self.detail

    @property
    def detail(self) -> str:
        """The location, cause and hint as text, with options formatted as query parameters."""
        return self.format_detail()

    def format_detail(self, format_option: OptionFormatter = format_query_option) -> str:
        """Join the location, message, hint and remedies, with one line for each of `errors`."""
        if self.errors:
            return "\n".join(error.format_detail(format_option) for error in self.errors)
        if self._formatted_detail and not self.message:
            return self._formatted_detail
        remedy_text = ", or ".join(_format_remedy(remedy, format_option) for remedy in self.remedies)
        sentences = (self._format_location(), self.message, self.hint, remedy_text and f"Set {remedy_text}.")
        return " ".join(filter(None, sentences))

    def replace(self, **changes: Any) -> Self:
        """Return a copy with the given fields, `hint` or `remedies` replaced, also in each of `errors`."""
        attributes: dict[str, Any] = {"hint": self.hint, "remedies": self.remedies, "detail": self._formatted_detail}
        attributes["errors"] = [error.replace(**changes) for error in self.errors]
        return type(self)(self.code, self.message, **(attributes | self.fields | changes))

    def offset_row(self, row_offset: int) -> Self:
        """Return a copy with `row_offset` added to `row`, for an error in one chunk of a larger table."""
        shifted_error = self.replace(row=self.fields["row"] + row_offset if "row" in self.fields else None)
        shifted_error.errors = tuple(error.offset_row(row_offset) for error in self.errors)
        return shifted_error

    def to_dict(self) -> dict[str, Any]:
        """Return the members of the problem document, other than `type`, `title` and `status`."""
        optional_members = {
            "message": self.message,
            "hint": self.hint,
            "remedies": [remedy._asdict() for remedy in self.remedies],
            "errors": [error.to_dict() for error in self.errors],
        }
        present_members = {name: value for name, value in optional_members.items() if value}
        return {"code": self.code, "detail": self.detail} | present_members | self.fields

    @classmethod
    def from_dict(cls, problem: Mapping[str, Any]) -> Self:
        """Rebuild an error from `to_dict`. If there is no `message`, `detail` is used unchanged."""
        remedies = [Remedy(**remedy) for remedy in problem.get("remedies") or ()]
        errors = [cls.from_dict(error) for error in problem.get("errors") or ()]
        return cls(**{**problem, "remedies": remedies, "errors": errors})

    def _format_location(self) -> str:
        """Format `file`, `line` or `row`, and `column` as a prefix. `column` is omitted without a line or row."""
        location_parts = [f"{unit} {self.fields[unit]}" for unit in ("line", "row") if unit in self.fields][:1]
        if location_parts and "column" in self.fields:
            location_parts.append(f"column {self.fields['column']!r}")
        if "file" in self.fields and (location_parts or self.fields["file"] not in self.message):
            location_parts.insert(0, self.fields["file"])
        return f"In {', '.join(location_parts)}:" if location_parts else ""


def combine_errors(errors: Sequence[PcaserveError]) -> PcaserveError:
    """Return one error with the class, code and fields of the first of `errors`, which lists them all."""
    combined_error = errors[0].replace()
    combined_error.errors = tuple(errors)
    return combined_error


def _format_remedy(remedy: Remedy, format_option: OptionFormatter) -> str:
    values = remedy.value if isinstance(remedy.value, list) else ["..." if remedy.value is None else remedy.value]
    texts = [str(value).lower() if isinstance(value, bool) else str(value) for value in values]
    return " and ".join(format_option(remedy.option, text) for text in texts)


class Unreadable(PcaserveError):
    """The input is malformed for its media type (HTTP 400)."""


class Invalid(PcaserveError):
    """The input is well-formed, but its values or options are invalid (HTTP 422)."""


class TooLarge(PcaserveError):
    """The input exceeds a documented limit (HTTP 413)."""


class UnsupportedType(PcaserveError):
    """The media type or content encoding cannot be read (HTTP 415)."""


class NotAcceptable(PcaserveError):
    """No requested media type can be written (HTTP 406)."""


class Unauthenticated(PcaserveError):
    """The API key is missing or invalid (HTTP 401)."""


class Forbidden(PcaserveError):
    """The API key does not permit the operation (HTTP 403)."""


class NotFound(PcaserveError):
    """The requested resource does not exist (HTTP 404)."""


class Conflict(PcaserveError):
    """The request conflicts with the stored state (HTTP 409)."""


class Unavailable(PcaserveError):
    """The server is overloaded, or it or its database is unreachable. A retry may succeed (HTTP 503)."""


class StorageFull(PcaserveError):
    """The database's disk is full (HTTP 507)."""


class Damaged(PcaserveError):
    """Stored data fails validation (HTTP 500)."""


class Misconfigured(PcaserveError):
    """A setting of the server or the client is invalid."""
