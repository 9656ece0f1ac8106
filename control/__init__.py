"""Commands, the rules that decide them, the ledger and the live locks."""
