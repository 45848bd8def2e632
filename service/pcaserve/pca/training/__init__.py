"""Fitting: dataset statistics, imputation, outlier detection, estimators and held-out scoring."""
