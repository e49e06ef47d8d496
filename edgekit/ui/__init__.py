"""Figures and widgets. Nothing else imports matplotlib or ipywidgets."""
