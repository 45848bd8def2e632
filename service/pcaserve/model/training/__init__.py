"""The creation of a version by a fit, a partial fit or an import, with its diagnostics."""
