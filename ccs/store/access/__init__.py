"""The access manager's own database: tokens, accounts, the audit trail and the ledger of usage."""
