"""Use cases shared by the REST API, the inference protocol and jobs."""
