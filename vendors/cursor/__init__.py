"""Cursor CLI."""

from squadbus.vendors.catalog import Vendor

VENDOR = Vendor("cursor", "Cursor CLI", program="cursor-agent", tested_version=None)
