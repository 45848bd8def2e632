"""Results as Markdown and as JSON, with a description of the hardware."""

import json
import os
import platform
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import psutil

from benchmarks.results import Result

HEADINGS = ("Case", "Interface", "pcaserve", "Baseline", "Its result", "Ratio", "Target", "Status", "Note")
ALIGNMENT = ("---", "---", "--:", "---", "--:", "--:", "--:", "---", "---")
STATUSES = {True: "met", False: "**missed**", None: ""}


def describe_hardware() -> str:
    cpu_match = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return (
        f"{cpu_match[1] if cpu_match else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB; "
        f"{platform.system()}, Python {platform.python_version()}, NumPy {np.__version__}"
    )


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_quantity(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    if unit == "s" and value < 1:
        value, unit = (value * 1e3, "ms") if value >= 1e-3 else (value * 1e6, "µs")
    return f"{format_number(value)} {unit}"


def format_ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}×"


def format_cells(result: Result) -> tuple[str, ...]:
    return (
        result.case,
        result.interface,
        format_quantity(result.value, result.unit),
        result.peer,
        format_quantity(result.peer_value, result.unit),
        format_ratio(result.ratio),
        format_ratio(result.target),
        STATUSES[result.meets_target],
        result.note,
    )


def format_table(results: Sequence[Result]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (HEADINGS, ALIGNMENT, *map(format_cells, results)))


def format_markdown(sections: Mapping[str, Sequence[Result]]) -> str:
    """Format one table per section, under its key as the heading."""
    tables = (f"{heading}\n\n{format_table(results)}" for heading, results in sections.items())
    return "\n\n".join([f"Above 1×, pcaserve is faster. Measured on {describe_hardware()}.", *tables])


def format_json(results: Sequence[Result]) -> str:
    items = [asdict(result) | {"ratio": result.ratio, "met": result.meets_target} for result in results]
    return json.dumps(
        {"hardware": describe_hardware(), "results": items}, indent=2, ensure_ascii=False, default=np.generic.item
    )
