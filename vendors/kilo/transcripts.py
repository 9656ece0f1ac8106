"""Kilo CLI keeps opencode's database, under its own name."""

from squadbus.vendors.opencode.transcripts import OpencodeTranscripts


class KiloTranscripts(OpencodeTranscripts):
    folder = OpencodeTranscripts.folder._replace(below="kilo")


TRANSCRIPTS = KiloTranscripts()
