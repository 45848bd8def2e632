"""Interpretation of fitted linear models: loadings, collinearity and comparison."""
