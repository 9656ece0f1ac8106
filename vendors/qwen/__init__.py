"""Qwen Code."""

from squadbus.vendors.catalog import Folder, Vendor

VENDOR = Vendor("qwen", "Qwen Code", program="qwen", tested_version="0.24.4")
FOLDER = Folder("QWEN_HOME", ".qwen")
