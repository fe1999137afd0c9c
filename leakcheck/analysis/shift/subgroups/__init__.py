"""Shifts that are confined to a subgroup of the rows, which pooling dilutes."""
