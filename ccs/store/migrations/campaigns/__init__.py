"""The store of the campaign service. Its tables are in ccs/campaigns/service/tables.py."""
