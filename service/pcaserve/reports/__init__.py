"""Component analysis, version comparison, plots, the HTML report and the web pages."""
