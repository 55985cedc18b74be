"""Presentation of results as figures, HTML pages and terminal text."""
