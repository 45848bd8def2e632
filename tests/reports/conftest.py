import pytest
from sklearn.datasets import load_wine

from tests.harness import make_csv_body, make_unique_name


@pytest.fixture(scope="session")
def wine():
    frame = load_wine(as_frame=True).frame.rename(columns={"target": "cultivar"})
    return frame.assign(cultivar=frame.cultivar.map(dict(enumerate(["Barolo", "Grignolino", "Barbera"]))))


@pytest.fixture(scope="session")
def fit_frame(server):
    """Return a function that fits a data frame, sent as CSV, and returns the model's URL path."""

    def fit_csv(frame, target_server=server, **options):
        path = f"/v1/models/{make_unique_name()}"
        response = target_server.http.post(f"{path}/fit", params=options, **make_csv_body(frame.to_csv(index=False)))
        assert response.status_code == 201, response.text
        return path

    return fit_csv


@pytest.fixture(scope="session")
def wine_model(fit_frame, wine):
    return fit_frame(wine, label_column="cultivar", n_components=3)


@pytest.fixture(scope="session")
def get_response(server):
    def get_checked_response(path, expected_status=200, **options):
        response = server.http.get(path, params=options)
        assert response.status_code == expected_status, response.text
        return response

    return get_checked_response
