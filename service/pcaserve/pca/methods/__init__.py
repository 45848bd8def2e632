"""Fitted projections, one module per method, which score rows from stored parameters."""
