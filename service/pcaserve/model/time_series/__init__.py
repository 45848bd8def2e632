"""The time-series detector: its fitted parameters, how they are fitted, and how rows are scored with them."""
