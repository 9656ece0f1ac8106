"""The one local process that keeps a device's vendor agents on the bus, and answers their hooks."""
