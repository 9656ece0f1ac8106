"""Runs a squad: its servers, its controller and its history."""

from squadbus.bus.quick_start import import_nats_without_websockets

import_nats_without_websockets()
