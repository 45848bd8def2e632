"""JSON and JSON Lines, parsed and written in chunks so that no call holds the GIL for long."""
