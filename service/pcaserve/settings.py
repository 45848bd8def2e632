"""Settings from the `PCASERVE_*` environment variables."""

import re
from functools import cached_property
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from pcaserve.errors import Misconfigured
from pcaserve.limits import Limits

_ORIGIN_PATTERN = r"https?://[\w.:\[\]-]+"
ROOT_PATH_PATTERN = "(/[A-Za-z0-9_.~-]+)*"


def _validate_public_url(url: str) -> str:
    if not re.fullmatch(f"{_ORIGIN_PATTERN}{ROOT_PATH_PATTERN}/?", url):
        raise ValueError("it must have the form https://host[:port][/path]")
    return url.rstrip("/")


def _validate_origin(origin: str) -> str:
    if not re.fullmatch(rf"\*|{_ORIGIN_PATTERN}/?", origin):
        raise ValueError("each origin must be * or have the form https://host[:port]")
    return origin.rstrip("/").lower()


def _split_commas(value: Any) -> Any:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


StringList = Annotated[list[str], NoDecode, BeforeValidator(_split_commas)]
SecretList = Annotated[list[SecretStr], NoDecode, BeforeValidator(_split_commas)]
Origin = Annotated[str, AfterValidator(_validate_origin)]
PositiveSize = Annotated[int, Field(gt=0)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="PCASERVE_", env_ignore_empty=True, frozen=True)

    database_url: SecretStr = SecretStr("sqlite:///pcaserve.db")
    admin_keys: SecretList = []
    client_keys: SecretList = []
    max_body_bytes: PositiveSize = Limits().max_body_bytes
    max_cells: PositiveSize = Limits().max_cells
    max_bytes_in_flight: PositiveSize = 2**32
    cache_bytes: PositiveSize = 2**29
    webhook_urls: SecretList = []
    webhook_secret: SecretStr | None = None
    data_roots: StringList = []
    dask_scheduler: str | None = None
    public_url: Annotated[str, AfterValidator(_validate_public_url)] | None = None
    cors_origins: Annotated[list[Origin], NoDecode, BeforeValidator(_split_commas)] = []
    notification_urls: SecretStr | None = None
    alertmanager_url: SecretStr | None = None
    prometheus_url: SecretStr | None = None
    observation_retention_days: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 35
    max_stored_observations: PositiveSize = 10_000_000
    max_series: PositiveSize = 100_000

    @cached_property
    def root_path(self) -> str:
        """The sub-path under which a proxy serves the application, or ""."""
        return urlsplit(self.public_url or "").path

    @cached_property
    def limits(self) -> Limits:
        return Limits(self.max_body_bytes, self.max_cells)


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        messages = (f"PCASERVE_{str(item['loc'][0]).upper()}: {item['msg']}." for item in error.errors())
        raise Misconfigured("bad_setting", " ".join(messages)) from None
