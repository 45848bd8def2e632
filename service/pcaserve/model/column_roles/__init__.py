"""The role of each column of a training table, with the problems and findings about the columns."""
