"""The mathematics of PCA on unnamed arrays. The entry point is `training.fit.fit_pca`."""
