"""Founding a squad, and its accounts, streams, addresses and keys."""
