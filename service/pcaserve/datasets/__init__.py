"""Partitioned reading and writing of files that may be larger than memory."""
