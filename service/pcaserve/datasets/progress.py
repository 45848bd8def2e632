"""Progress reporting for a job that makes several passes over its source."""

from collections.abc import Callable

# Receives the number of steps completed since its previous call.
ProgressCallback = Callable[[int], None]

# The remainder is reserved for the work after the last pass, and for unplanned passes.
_PASSES_FRACTION = 0.97


class Progress:
    def __init__(self, report_fraction: Callable[[float], None], pass_count: int) -> None:
        self._report_fraction = report_fraction
        self._remaining_passes = pass_count
        self._completed_fraction = 0.0

    def add_pass(self) -> None:
        self._remaining_passes += 1

    def start_pass(self, step_count: int) -> ProgressCallback:
        fraction = 1 / max(self._remaining_passes, 1)
        self._remaining_passes -= 1
        return self.start_stage(step_count, fraction * _PASSES_FRACTION)

    def start_stage(self, step_count: int, fraction: float) -> ProgressCallback:
        """Start a stage of `step_count` steps that accounts for `fraction` of the remaining progress."""
        step_size = (1 - self._completed_fraction) * fraction / max(step_count, 1)

        def report_steps(completed_steps: int) -> None:
            self._completed_fraction += completed_steps * step_size
            self._report_fraction(self._completed_fraction)

        return report_steps


def ignore_progress(completed_steps: int) -> None:
    """Discard the progress of work that is not part of a pass."""
