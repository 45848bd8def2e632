"""Result records, case selection and paired timing, shared by all suites."""

import re
import statistics
import time
import tracemalloc
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial


class InvalidMeasurement(Exception):
    """A response was an error, or pcaserve and the peer returned different results."""


@dataclass(frozen=True, slots=True)
class Result:
    case: str
    interface: str
    # The baseline: another program, another pcaserve call, or "limit" for a fixed budget.
    peer: str
    value: float
    # None when the peers were skipped.
    peer_value: float | None
    # Higher is better for a unit that ends in "/s", and lower for any other.
    unit: str = "s"
    # The minimum acceptable ratio, or None for an informational result.
    target: float | None = 1.0
    note: str = ""

    @property
    def ratio(self) -> float | None:
        """Return the speed ratio. Above 1, pcaserve is faster."""
        if self.peer_value is None:
            return None
        return self.value / self.peer_value if self.unit.endswith("/s") else self.peer_value / self.value

    @property
    def meets_target(self) -> bool | None:
        return None if self.ratio is None or self.target is None else self.ratio >= self.target


@dataclass(slots=True)
class Selection:
    """Regular expressions from the command line, which a suite checks before it runs a case or starts a peer."""

    cases: str = ""
    peers: str = ""

    def includes_case(self, case: str) -> bool:
        return bool(re.search(self.cases, case, re.IGNORECASE))

    def includes_peer(self, peer: str) -> bool:
        return bool(re.search(self.peers, peer, re.IGNORECASE))


selection = Selection()


def run_interleaved_trials[Key](trials: Mapping[Key, Callable[[], float]], round_count: int) -> dict[Key, float]:
    """Return each trial's median. The order reverses every round, so that machine drift affects all equally."""
    measurements: dict[Key, list[float]] = {key: [] for key in trials}
    trial_keys = list(trials)
    for _ in range(round_count):
        for key in trial_keys:
            measurements[key].append(trials[key]())
        trial_keys.reverse()
    return {key: statistics.median(values) for key, values in measurements.items()}


def time_call(call: Callable[[], object], min_seconds: float = 0.05) -> float:
    """Return the mean seconds per call, repeating `call` for at least `min_seconds`."""
    call_count, elapsed_seconds, start_time = 0, 0.0, time.perf_counter()
    while elapsed_seconds < min_seconds:
        call()
        call_count += 1
        elapsed_seconds = time.perf_counter() - start_time
    return elapsed_seconds / call_count


def time_pair(call: Callable[[], object], peer_call: Callable[[], object], round_count: int = 5) -> tuple[float, float]:
    """Return the median seconds of `call` and of `peer_call`. The caller must warm up both first."""
    trials = {"pcaserve": partial(time_call, call), "peer": partial(time_call, peer_call)}
    seconds = run_interleaved_trials(trials, round_count)
    return seconds["pcaserve"], seconds["peer"]


def measure_peak_megabytes(function: Callable[[], object]) -> float:
    """Return the peak allocation of `function` by Python and NumPy. Polars' allocations are not traced."""
    tracemalloc.start()
    function()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes / 1e6
