"""No request causes a 500 or a response that violates the OpenAPI document."""

import json

import jsonschema
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.harness import Server, make_unique_name
from tests.system.production.fuzzing import assert_conforms_to_openapi

pytestmark = pytest.mark.endurance


def test_every_operation_conforms_under_schemathesis(create_database, tmp_path):
    # With no data roots, so that no generated `source` or `destination` can name a real file.
    with Server(tmp_path, create_database()) as server:
        assert_conforms_to_openapi(server, "--phases", "examples,coverage,fuzzing", "--max-examples", "100")


TYPICAL_VALUES = st.integers(-50, 50).map(lambda number: number / 8)
EXTREME_VALUES = st.sampled_from([0, 1, 1e-300, 1e-160, 1e-20, 1e15, -1e99, 1e100, 1e160, 1e308, None])
METHODS = [
    {},
    {"method": "probabilistic"},
    *({"method": "sparse", "sparsity": sparsity} for sparsity in (0, 0.99)),
    *({"method": "kernel", "kernel": "rbf", "gamma": gamma} for gamma in (None, 1e-100, 1e100)),
    *({"method": "kernel", "kernel": "poly", "degree": degree} for degree in (1, 10)),
]
OPTION_VALUES = {
    "n_components": [1, 2, 0.5, 0.999999, "elbow", "cv"],
    "scale": [False],
    "whiten": [True],
    "missing": ["drop", "impute"],
    "outliers": ["drop"],
    "alpha": [1e-12, 0.999],
}


@st.composite
def draw_training_and_scoring_tables(draw):
    """Draw well-formed tables with extreme values, since Schemathesis rarely generates one that can be fitted."""
    names = draw(st.lists(st.text(min_size=1, max_size=4), min_size=1, max_size=5, unique=True))
    column_scales = [draw(st.sampled_from([1, 1, 1, 0, 1e-150, 1e-9, 1e9, 1e95])) for _ in names]

    def draw_table(min_row_count):
        rows = draw(
            st.lists(
                st.tuples(*(TYPICAL_VALUES.map(float(scale).__mul__) for scale in column_scales)),
                min_size=min_row_count,
                max_size=24,
            )
        )
        rows = [list(row) for row in rows]
        for _ in range(draw(st.integers(0, 2))):
            draw(st.sampled_from(rows))[draw(st.integers(0, len(names) - 1))] = draw(EXTREME_VALUES)
        return {"columns": names, "rows": rows}

    options = draw(
        st.fixed_dictionaries({}, optional={key: st.sampled_from(OPTION_VALUES[key]) for key in OPTION_VALUES})
    )
    options |= draw(st.sampled_from(METHODS)) | {"description": draw(st.text(max_size=4))}
    return draw_table(2) | options, draw_table(1)


def test_extreme_values_cause_no_server_error_in_model_lifecycle(any_server):
    document, fitted_models = any_server.http.get("/openapi.json").json(), []

    def send_and_validate(method, template, name, body=None, **query):
        path = template.format(model=name, other=f"{name}@latest")
        response = any_server.http.request(method, path, json=body, params=query)
        assert response.status_code < 500, (path, any_server.log.read_text()[-2_000:])
        content = document["paths"][template][method]["responses"][str(response.status_code)]["content"]
        schema = content[response.headers["content-type"]]["schema"] | {"components": document["components"]}
        jsonschema.Draft202012Validator(schema).validate(json.loads(response.content, parse_constant=pytest.fail))
        return response.is_success

    @settings(max_examples=400, suppress_health_check=list(HealthCheck))
    @given(draw_training_and_scoring_tables())
    def run_lifecycle(tables):
        (training_body, scoring_body), name = tables, make_unique_name()
        if not send_and_validate("post", "/v1/models/{model}/fit", name, training_body):
            return
        fitted_models.append(name)
        for operation in ("transform", "reconstruct", "anomaly-score"):
            send_and_validate("post", f"/v1/models/{{model}}/{operation}", name, scoring_body, missing="impute")
        send_and_validate("post", "/v1/models/{model}/partial-fit", name, scoring_body)
        for suffix in ("", "/parameters", "/analysis", "/compare/{other}", "/monitor"):
            send_and_validate("get", "/v1/models/{model}" + suffix, name)

    run_lifecycle()
    assert len(fitted_models) > 100
    assert '"level":"error"' not in any_server.log.read_text()
