"""Stateful monitoring of time series: observations, per-series alerts, backtests and the Prometheus source."""
