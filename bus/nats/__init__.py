"""NATS and JetStream: the connection, and storing and reading single streams."""
