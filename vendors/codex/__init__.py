"""Codex."""

from squadbus.vendors.catalog import Vendor

VENDOR = Vendor("codex", "Codex", program="codex", tested_version="0.177.4")
