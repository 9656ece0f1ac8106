"""Claude Code."""

from squadbus.vendors.catalog import Vendor

VENDOR = Vendor("claude", "Claude Code", program="claude", tested_version="2.1.358")
