"""Readers for the formats that earlier releases stored."""
