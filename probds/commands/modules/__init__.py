"""The standard modules, one for each family of commands."""
