"""What is generated from the models: wire.json, vectors.json and the tables in docs/protocol.md."""
