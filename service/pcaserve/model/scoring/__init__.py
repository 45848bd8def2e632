"""The parts of a scoring call: the batch, the scorer, explanations and results."""
