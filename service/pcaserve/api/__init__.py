"""The HTTP layer: routes, request parsing, authorization and the mapping from errors to statuses."""
