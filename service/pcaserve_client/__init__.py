"""The HTTP client of pcaserve, the PCA microservice."""

# On Python 3.15 these imports are deferred, so importing `pcaserve_client.errors` does not load the HTTP library.
__lazy_modules__ = ["pcaserve_client.client", "pcaserve_client.upload"]

from pcaserve_client.client import AsyncClient, Client
from pcaserve_client.errors import PcaserveError
from pcaserve_client.upload import Upload

__all__ = ["AsyncClient", "Client", "PcaserveError", "Upload"]
