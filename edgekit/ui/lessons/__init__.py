"""The figures and the panel of each lesson."""
