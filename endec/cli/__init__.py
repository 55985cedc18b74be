"""Argument parsers and process-wide settings of the commands."""
