"""Kimi Code."""

from squadbus.vendors.catalog import Vendor

VENDOR = Vendor("kimi", "Kimi Code", program="kimi", tested_version="2.11.1")
