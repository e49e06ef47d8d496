"""One experiment per lesson."""
