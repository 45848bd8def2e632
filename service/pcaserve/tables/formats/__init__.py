"""Readers and writers, with one module or package for each table format."""
