"""Claude Code."""

from squadbus.vendors.catalog import Folder, Vendor

VENDOR = Vendor("claude", "Claude Code", program="claude", tested_version="2.1.358")
FOLDER = Folder("CLAUDE_CONFIG_DIR", ".claude")
