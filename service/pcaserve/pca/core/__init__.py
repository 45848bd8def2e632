"""Numerical building blocks: moments, eigendecomposition, quadratic forms and distributions."""
