"""Kilo CLI keeps opencode's database, under its own name."""

from squadbus.vendors.opencode.transcripts import OpencodeTranscripts


class KiloTranscripts(OpencodeTranscripts):
    name = "kilo"


TRANSCRIPTS = KiloTranscripts()
