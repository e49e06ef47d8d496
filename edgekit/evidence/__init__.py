"""Readers for what users bring: tensors, pastes, dumps, logs and vendor files."""
