"""The workbench without its widgets.

`desk` keeps what the user brought, `roles` guesses what each thing is, `plan` turns the roles
into calls of the tools, and `planes` picks the pixels that the viewer shows.
"""
