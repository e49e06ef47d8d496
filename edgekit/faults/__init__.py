"""The fault catalogue: what each fault does to good data."""
