from tests.monitoring.conftest import create_monitored_model, idle_service, sensor_fit, service  # noqa: F401
