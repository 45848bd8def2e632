"""Traffic monitoring and alerts.

A scoring request adds rows to a `sampling.TrafficSample`. Once a second, `monitor` summarizes each sample
(`sample_scoring`), and `evaluation` merges the summaries into the `version_state` that all processes share, applies
the `rules`, and writes alerts and their notifications through the `alert_store`.
"""

from pcaserve.monitoring.monitor import Monitor, prepare_workers

__all__ = ["Monitor", "prepare_workers"]
