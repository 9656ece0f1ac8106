"""Runs a squad: its servers, its controller and its history."""

from squadbus.base.quick_start import import_nats_without_websockets

import_nats_without_websockets()
