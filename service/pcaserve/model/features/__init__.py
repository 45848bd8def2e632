"""Reading of feature rows from tables: column matching, blocks, cell errors and per-feature statistics."""
