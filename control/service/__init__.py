"""The controller's I/O: the ledger's stream, the archive, Redis and notices."""
