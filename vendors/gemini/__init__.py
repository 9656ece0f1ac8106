"""Gemini CLI."""

from squadbus.vendors.catalog import Folder, Vendor

VENDOR = Vendor("gemini", "Gemini CLI", program="gemini", tested_version="0.72.0")
FOLDER = Folder("GEMINI_CLI_HOME", "", ".gemini")
