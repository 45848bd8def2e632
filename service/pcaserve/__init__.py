"""PCA as a REST microservice. The public names are imported lazily, so that the server and the CLI start quickly."""

lazy from pcaserve.client import AsyncClient, Client
lazy from pcaserve.client.estimator import RemotePCA
lazy from pcaserve.client.local import LocalModel
lazy from pcaserve_client import PcaserveError, Upload

__all__ = ["AsyncClient", "Client", "LocalModel", "PcaserveError", "RemotePCA", "Upload"]
