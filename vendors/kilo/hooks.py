"""Kilo CLI is a fork of opencode, and runs the same plugin."""

from squadbus.vendors.opencode.hooks import Opencode


class Kilo(Opencode):
    name = "kilo"
    session_variable = "KILO_SESSION_ID"


HOOKS = Kilo()
