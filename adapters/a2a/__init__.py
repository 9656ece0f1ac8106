"""A2A, both ways: publishing the squad's agents, and attaching an outside one."""

import os

# The SDK reads this as it is imported. Its spans cost time on every call, even when nothing collects them.
os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")
