"""What is generated from the models: wire.json, vectors.json and docs/reference/protocol-tables.md."""
