"""Codex."""

from squadbus.vendors.catalog import Folder, Vendor

VENDOR = Vendor("codex", "Codex", program="codex", tested_version="0.177.4")
FOLDER = Folder("CODEX_HOME", ".codex")
