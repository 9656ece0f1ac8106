"""Mistral Vibe."""

from squadbus.vendors.catalog import Vendor

VENDOR = Vendor("vibe", "Mistral Vibe", program="vibe", tested_version="3.0.2")
