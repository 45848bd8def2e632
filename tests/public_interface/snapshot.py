"""Collect the public names, types and defaults as a set of strings.

`python -m tests.public_interface.snapshot URL FILE` records those of the installed release, which serves at URL.
"""

import inspect
import json
import re
import sys
import time
import uuid
from annotationlib import Format
from pathlib import Path

import httpx2
import numpy as np
import typer.main
from prometheus_client.parser import text_string_to_metric_families

import pcaserve
from pcaserve import errors
from pcaserve.cli import app
from pcaserve.settings import Settings

_DOCUMENTATION_KEYS = {"description", "summary", "title", "example", "examples", "info"}


def flatten_tree(node, path=""):
    """Yield `path=value` for every leaf. List items share their list's path, so order and additions are ignored."""
    if isinstance(node, list):
        for item in node:
            yield from flatten_tree(item, path)
    elif isinstance(node, dict) and node:
        for key, value in node.items():
            yield from flatten_tree(value, f"{path}/{key}")
    else:
        yield f"{path}={json.dumps(node)}"


def normalize_openapi(node, parent_key=None):
    """Remove descriptions, key parameters by name, and unwrap `anyOf`, so that a widened type counts as an addition."""
    if isinstance(node, list):
        if parent_key == "parameters":
            return {parameter["name"]: normalize_openapi(parameter) for parameter in node}
        return [normalize_openapi(item) for item in node]
    if not isinstance(node, dict):
        return node
    ignored_keys = set() if parent_key == "properties" else _DOCUMENTATION_KEYS | {"anyOf", "name"}
    fields = {
        key.replace("x-default", "default"): normalize_openapi(value, key)
        for key, value in node.items()
        if key not in ignored_keys
    }
    if parent_key == "responses":  # every error response has the same schema
        fields = {status: response if status < "400" else {} for status, response in fields.items()}
    if "anyOf" in node:
        return [*([fields] if fields else []), *normalize_openapi(node["anyOf"])]
    return fields


def collect_openapi(http):
    return normalize_openapi(http.get("/openapi.json").json())


def collect_cli():
    return {
        name: {
            parameter.opts[0] if parameter.param_type_name == "option" else f"argument {index}": {
                "flags": parameter.opts + parameter.secondary_opts if parameter.param_type_name == "option" else [],
                "types": re.findall(r"\b(?:bool|int|float|str|list)\b", repr(parameter.type_descriptor.annotation)),
                "default": str(parameter.default),
            }
            for index, parameter in enumerate(command.params)
        }
        for name, command in typer.main.get_command(app).commands.items()
    }


def collect_metrics(http):
    """Return each metric's type and labels, after opening an alert, whose labels exist only while it fires."""
    name, rows = f"m{uuid.uuid4().hex[:12]}", np.random.default_rng(0).normal(size=(200, 3))
    http.post(f"/v1/models/{name}/fit", json=rows.tolist()).raise_for_status()
    deadline = time.monotonic() + 30
    while f'pcaserve_alert_blame{{cause="x0",model="{name}"' not in (text := http.get("/metrics").text):
        assert time.monotonic() < deadline, "no alert opened"
        http.post(f"/v1/models/{name}/anomaly-score", json=np.add(rows, [50, 0, 0]).tolist())
        time.sleep(0.5)
    return {
        family.name: {"type": family.type, "labels": sorted({key for item in family.samples for key in item.labels})}
        for family in text_string_to_metric_families(text)
    }


def collect_settings():
    return {f"PCASERVE_{name.upper()}": repr(field.default) for name, field in Settings.model_fields.items()}


def collect_imports():
    classes = {name: getattr(pcaserve, name) for name in ("Client", "LocalModel", "RemotePCA")}
    error_classes = inspect.getmembers(errors, inspect.isclass)
    return {
        "all": pcaserve.__all__,
        "errors": [name for name, cls in error_classes if issubclass(cls, pcaserve.PcaserveError)],
    } | {name: _collect_members(cls) for name, cls in classes.items()}


def _collect_members(cls):
    names = [name for name in dir(cls) if name == "__init__" or not name.startswith("_")]
    members = {name: inspect.getattr_static(cls, name) for name in names}
    return {
        name: ["exists", *(_describe_parameters(member) if _is_pcaserve_function(member) else ())]
        for name, member in members.items()
    }


def _is_pcaserve_function(member):
    return inspect.isfunction(member) and member.__module__.startswith("pcaserve")


def _describe_parameters(function):
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters.values()
    for index, parameter in enumerate(parameters):
        if index and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            position = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else index
            default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
            yield f"{position}: {parameter.name}{default}"


def collect_interface(http):
    return {
        "openapi": collect_openapi(http),
        "cli": collect_cli(),
        "metrics": collect_metrics(http),
        "settings": collect_settings(),
        "imports": collect_imports(),
    }


if __name__ == "__main__":
    with httpx2.Client(base_url=sys.argv[1], trust_env=False) as http:
        Path(sys.argv[2]).write_text(json.dumps(collect_interface(http), separators=(",", ":")) + "\n")
