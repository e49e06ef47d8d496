"""The tools. Each takes evidence and returns a Report."""
