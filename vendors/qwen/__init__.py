"""Qwen Code."""

from squadbus.vendors.catalog import Vendor

VENDOR = Vendor("qwen", "Qwen Code", program="qwen", tested_version="0.24.4")
