"""Kilo CLI is a fork of opencode, and runs the same plugin."""

from squadbus.vendors.opencode.hooks import Opencode


class Kilo(Opencode):
    name, folder = "kilo", Opencode.folder._replace(below="kilo")
    session_variable = "KILO_SESSION_ID"


HOOKS = Kilo()
