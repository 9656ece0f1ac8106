"""Runs a squad: its servers, its controller and its history."""

SERVICES = {"controller": "squadbus.hub.control_service", "history": "squadbus.hub.history.service"}
