"""The one local process that keeps a device's vendor agents on the bus, and answers their hooks."""

from squadbus.base.quick_start import import_nats_core

import_nats_core()
