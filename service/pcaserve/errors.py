"""Re-exports the exception classes, which the client distribution defines so that it needs no server code."""

from pcaserve_client.errors import *  # noqa: F403
