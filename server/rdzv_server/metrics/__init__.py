"""Prometheus metrics. docs/monitoring.md lists them."""

from rdzv_server.metrics.server import Metrics

__all__ = ["Metrics"]
