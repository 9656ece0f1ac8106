"""Every vendor, by the name that `squadbus connect` takes."""

from squadbus.adapters.vendors.claude import Claude
from squadbus.adapters.vendors.codex import Codex
from squadbus.adapters.vendors.gemini import Gemini
from squadbus.adapters.vendors.opencode import Opencode
from squadbus.adapters.vendors.vendor import Vendor

VENDORS: dict[str, Vendor] = {vendor.name: vendor for vendor in (Claude(), Codex(), Gemini(), Opencode())}
