"""GitHub Copilot CLI."""

from squadbus.vendors.catalog import Vendor

VENDOR = Vendor("copilot", "GitHub Copilot CLI", program="copilot", tested_version="1.0.102")
