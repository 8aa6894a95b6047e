"""Roles, conditions and rules. Pure: no I/O and no clock."""
