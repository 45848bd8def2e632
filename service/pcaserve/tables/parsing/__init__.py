"""Parsing steps that all formats share: numbers, column types, headers and footers."""
