"""Frames, subjects, streams and mailboxes on NATS."""
