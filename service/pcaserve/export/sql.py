"""A linear model as one SQL `SELECT` of its scores and anomaly score.

sqlglot quotes every name and category value. The arithmetic is formatted directly, because it can have a hundred
thousand terms, and contains only numbers and generated names.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import numpy as np
lazy from sqlglot import exp

from pcaserve.errors import Invalid, Remedy
from pcaserve.export.parameters import get_category_indices, get_preprocessor, reject_method
from pcaserve.memory_budget import reserve_memory
from pcaserve.model import Model
from pcaserve.pca.core.arrays import Matrix, Vector
from pcaserve.pca.core.spectrum import Spectrum
from pcaserve.pca.methods.base import CONSTANT_VIOLATION_PENALTY
from pcaserve.preprocessing import EncodedColumn, Preprocessor

Dialect = Literal["sqlite", "postgresql", "duckdb", "bigquery", "snowflake"]
# The columns of one subquery: each generated name, and its expression over the previous subquery.
type Stage = dict[str, str]

# PostgreSQL allows 1,664 columns in a subquery, and SQLite 2,000.
MAX_SQL_COLUMNS = 1_600
MAX_SQL_COEFFICIENTS = 500_000

_MAX_TERMS_PER_GROUP = 32
# SQLite compares each constant operand with all earlier ones, in quadratic time. `COALESCE(c, x)` is not a constant.
_MAX_SQLITE_PLAIN_FEATURES = 64
_PRODUCT = re.compile(r"(-?[\d.]+e[+-]?\d+) \* (x\d+)")
# Without these, the planner inlines a subquery's expressions at each of their hundreds of uses.
_OPTIMIZATION_FENCES = {"sqlite": " LIMIT -1 OFFSET 0", "postgresql": " OFFSET 0"}


def export_sql(model: Model, dialect: Dialect, table: str, passthrough: Sequence[str] = ()) -> str:
    """Return the query over `table`, which may be schema-qualified. A NULL feature makes the row's results NULL."""
    if not model.projection.is_linear:
        reject_method(model, "SQL")
    preprocessor, spectrum, writer = get_preprocessor(model), model.projection.spectrum, _DialectWriter(dialect)
    passthrough = list(dict.fromkeys(passthrough))
    _validate_size(model, len(passthrough))
    result_names = [*model.score_columns, "anomaly_score"]
    if duplicate_names := {name.lower() for name in passthrough} & {name.lower() for name in result_names}:
        message = f"passthrough names {min(duplicate_names)!r}, which is also a result column."
        raise Invalid("invalid_option", message, option="passthrough")

    stages = list(_build_encoding_stages(preprocessor, writer))
    names = [f"x{index}" for index in range(spectrum.feature_count)]
    centered_columns = {
        name: f"{name} - {_format_number(mean)}" for name, mean in zip(names, spectrum.mean, strict=True)
    }
    unseen_column = {"unseen": "unseen"} if preprocessor.categorical_columns else {}
    stages.append(centered_columns | unseen_column)
    distance = _build_distance(spectrum, names)
    if unseen_column:
        distance += f" + {_format_number(model.unseen_category_penalty)} * unseen"
    encoder = model.projection.get_linear_map()[1]
    scores = {f"s{index}": _format_dot_product(weights, names) for index, weights in enumerate(encoder.T)}
    stages.append(scores | {"a": f"({distance}) / {_format_number(model.default_limits['distance'])}"})
    if dialect == "sqlite" and len(names) > _MAX_SQLITE_PLAIN_FEATURES:
        stages[-1] = {name: _PRODUCT.sub(r"COALESCE(\1, \2) * \2", text) for name, text in stages[-1].items()}
    if preprocessor.normalizes_output:
        stages += _build_normalization_stages(list(scores), ["a"])

    passthrough_columns = {f"p{index}": writer.quote_column(name) for index, name in enumerate(passthrough)}
    query = _format_select(passthrough_columns | stages[0], f"{writer.quote_table(table)} AS t")
    for stage in stages[1:]:
        subquery = f"(\n{query}{_OPTIMIZATION_FENCES.get(dialect, '')}\n) AS t"
        query = _format_select({name: name for name in passthrough_columns} | stage, subquery)
    results = zip([*passthrough, *result_names], [*passthrough_columns, *scores, "a"], strict=True)
    return _format_select({writer.quote_name(name): source for name, source in results}, f"(\n{query}\n) AS t") + "\n"


class _DialectWriter:
    """Renders names, text and casts in one dialect."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = "postgres" if dialect == "postgresql" else dialect

    def quote_name(self, name: str) -> str:
        return exp.to_identifier(name, quoted=True).sql(self._dialect)

    def quote_column(self, name: str) -> str:
        # SQLite reads an unqualified quoted name that is not a column as a string, and reports no error.
        return f"t.{self.quote_name(name)}"

    def quote_table(self, name: str) -> str:
        return ".".join(map(self.quote_name, name.split(".")))

    def format_column(self, column: EncodedColumn) -> str:
        """Return the SQL that reads `column` as a double. A category becomes its index, or -1 if it is unseen."""
        value: exp.Expr = exp.column(column.name, "t", quoted=True)
        if column.feature_type == "numeric":
            if self._dialect == "sqlite":  # an empty cell of an imported CSV file would be cast to 0
                value = exp.Nullif(this=value, expression=exp.Literal.string(""))
            return exp.cast(value, "DOUBLE").sql(self._dialect)
        text = exp.Nullif(this=exp.Trim(this=exp.cast(value, "TEXT")), expression=exp.Literal.string(""))
        if column.feature_type == "boolean":
            boolean_codes = {"false": 0, "true": 1, "0": 0, "1": 1, "0.0": 0, "1.0": 1}
            case = exp.Case(this=exp.Lower(this=text), ifs=_build_branches(boolean_codes))
        else:
            branches = _build_branches(get_category_indices(column))
            case = exp.Case(this=text, ifs=branches, default=exp.case().when(text.is_(exp.null()).not_(), "-1"))
        return exp.cast(case, "DOUBLE").sql(self._dialect)


def _build_branches(codes: Mapping[str, int]) -> list[exp.If]:
    return [exp.If(this=exp.Literal.string(text), true=exp.Literal.number(code)) for text, code in codes.items()]


def _validate_size(model: Model, passthrough_count: int) -> None:
    spectrum = model.projection.spectrum
    direction_count = len(spectrum.axes) if spectrum.precision.isotropic else (spectrum.feature_count + 1) // 2
    coefficient_count = spectrum.feature_count * (direction_count + model.projection.n_components)
    column_count = spectrum.feature_count + passthrough_count
    if column_count > MAX_SQL_COLUMNS or coefficient_count > MAX_SQL_COEFFICIENTS:
        raise Invalid(
            "not_exportable",
            f"The query would have {column_count:,} columns and {coefficient_count:,} coefficients. The limits are "
            f"{MAX_SQL_COLUMNS:,} and {MAX_SQL_COEFFICIENTS:,}.",
            remedies=[Remedy("format", "onnx")],
        )
    reserve_memory(200 * coefficient_count)


def _build_encoding_stages(preprocessor: Preprocessor, writer: _DialectWriter) -> Iterator[Stage]:
    """Yield the stages that end in the encoded columns `x0`, `x1`, … and, with categories, the count `unseen`."""
    yield {f"x{index}": writer.format_column(column) for index, column in enumerate(preprocessor.columns)}
    expressions = []
    for index, column in enumerate(preprocessor.columns):
        if column.categories:  # arithmetic instead of a comparison, so that NULL propagates
            expressions += [f"1 - ABS(SIGN(x{index} - {code}))" for code in range(len(column.categories))]
        else:
            expressions.append(f"SIGN(x{index}) * LN(1 + ABS(x{index}))" if column.log else f"x{index}")
    encoded_columns = {f"x{index}": expression for index, expression in enumerate(expressions)}
    unseen_flags = [f"1 - SIGN(x{index} + 1)" for index in preprocessor.categorical_columns]
    unseen_column = {"unseen": _format_sum(unseen_flags)} if unseen_flags else {}
    if unseen_column or preprocessor.description.log:
        yield encoded_columns | unseen_column
    if preprocessor.normalizes_input:
        yield from _build_normalization_stages(list(encoded_columns), list(unseen_column))


def _build_normalization_stages(names: list[str], other_names: list[str]) -> Iterator[Stage]:
    """Yield the stages that scale the columns `names` to unit L2 norm, and leave a zero row unchanged."""
    other_columns = {name: name for name in other_names}
    norm = f"SQRT({_format_sum([f'{name} * {name}' for name in names])})"
    yield {name: name for name in names} | other_columns | {"norm": norm}
    yield {name: f"{name} / CASE WHEN norm = 0 THEN 1 ELSE norm END" for name in names} | other_columns


def _build_distance(spectrum: Spectrum, names: list[str]) -> str:
    """Return the `distance` of the centered columns `names`, including the constant-feature penalty."""
    precision = spectrum.precision
    directions: Matrix = precision.basis
    if precision.isotropic:
        weights = precision.weights
        terms = [_format_dot_product(precision.isotropic / spectrum.scale**2, [f"{name} * {name}" for name in names])]
    else:  # a triangular factor of the same form has half as many coefficients
        directions = np.linalg.qr(np.sqrt(precision.weights)[:, None] * directions, mode="r")
        weights, terms = np.ones(len(directions)), []
    squares = [f"POWER({_format_dot_product(direction, names)}, 2)" for direction in directions / spectrum.scale]
    terms.append(_format_dot_product(weights, squares))
    penalty = _format_number(CONSTANT_VIOLATION_PENALTY)
    for index, tolerance in zip(spectrum.constant_indices.tolist(), spectrum.violation_tolerance.tolist(), strict=True):
        terms.append(f"CASE WHEN ABS({names[index]}) > {_format_number(tolerance)} THEN {penalty} ELSE 0 END")
    return _format_sum(terms)


def _format_select(columns: Stage, source: str) -> str:
    items = (name if expression == name else f"{expression} AS {name}" for name, expression in columns.items())
    return f"SELECT\n  {',\n  '.join(items)}\nFROM {source}"


def _format_dot_product(weights: Vector, operands: Sequence[str]) -> str:
    terms = [
        operand if weight == 1 else f"{_format_number(weight)} * {operand}"
        for weight, operand in zip(weights.tolist(), operands, strict=True)
        if weight
    ]
    return _format_sum(terms or ["0"])


def _format_sum(terms: Sequence[str]) -> str:
    """Return a sum in nested groups, because parsers limit the depth of an expression to about 1,000."""
    if len(terms) <= _MAX_TERMS_PER_GROUP:
        return " + ".join(terms)
    split_index = len(terms) // 2
    return f"({_format_sum(terms[:split_index])}) + ({_format_sum(terms[split_index:])})"


def _format_number(value: float) -> str:
    """Return a literal that round-trips. The exponent makes it a double, and not a decimal."""
    literal = repr(float(value))
    return literal if "e" in literal else f"{literal}e0"
