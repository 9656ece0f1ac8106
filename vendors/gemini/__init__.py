"""Gemini CLI."""

from squadbus.vendors.catalog import Vendor

VENDOR = Vendor("gemini", "Gemini CLI", program="gemini", tested_version="0.72.0")
