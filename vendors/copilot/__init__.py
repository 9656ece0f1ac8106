"""GitHub Copilot CLI."""

from squadbus.vendors.catalog import Folder, Vendor

VENDOR = Vendor("copilot", "GitHub Copilot CLI", program="copilot", tested_version="1.0.102")
FOLDER = Folder("COPILOT_HOME", ".copilot")
