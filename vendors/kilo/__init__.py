"""Kilo CLI."""

from squadbus.vendors.catalog import Vendor

VENDOR = Vendor("kilo", "Kilo CLI", program="kilo", tested_version="7.7.9")
