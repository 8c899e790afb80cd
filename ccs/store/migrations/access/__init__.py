"""Tokens, accounts, the audit trail and the ledger."""
