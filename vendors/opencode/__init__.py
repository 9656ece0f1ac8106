"""opencode."""

from squadbus.vendors.catalog import Vendor

VENDOR = Vendor("opencode", "opencode", program="opencode", tested_version="1.19.5")
