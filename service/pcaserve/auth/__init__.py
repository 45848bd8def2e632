"""API keys, their roles and the models that they may access."""
