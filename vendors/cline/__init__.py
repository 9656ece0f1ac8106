"""Cline."""

from squadbus.vendors.catalog import Vendor

VENDOR = Vendor("cline", "Cline", program="cline", tested_version="3.0.76")
