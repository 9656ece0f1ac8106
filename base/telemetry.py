"""Whether to export telemetry. Until the standard settings ask for it, nothing of OpenTelemetry is imported."""

import logging
import os
from functools import cache
from importlib.util import find_spec
from typing import Literal

log = logging.getLogger(__name__)

Signal = Literal["TRACES", "METRICS"]


def setting(signal: Signal, name: str) -> str:
    """An OTLP exporter's setting: the signal's own, or else the shared one."""
    return os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")


def is_exported(signal: Signal) -> bool:
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return False
    if exporters := os.environ.get(f"OTEL_{signal}_EXPORTER", "").strip().lower():
        return "otlp" in map(str.strip, exporters.split(","))
    return bool(setting(signal, "ENDPOINT"))


@cache
def is_on() -> bool:
    if not (is_exported("TRACES") or is_exported("METRICS")):
        return False
    if not (find_spec("opentelemetry") and find_spec("opentelemetry.sdk")):
        log.warning("OTEL_* is set, but squadbus exports nothing unless it is installed with its otel extra.")
        return False
    return True
