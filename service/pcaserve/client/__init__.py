"""The clients of `pcaserve_client`, extended with in-process scoring. No server code is imported."""

import pcaserve_client
from pcaserve_client.client import make_blocking
lazy from pcaserve.client.local import LocalModel


class AsyncClient(pcaserve_client.AsyncClient):
    """`pcaserve_client.AsyncClient`, with `download`."""

    async def download(self, model: str) -> LocalModel:
        """Return a version as a `LocalModel`, which scores in this process."""
        return await self._run_blocking(LocalModel, await self.download_version(model))


class Client(pcaserve_client.Client):
    """`pcaserve_client.Client`, with `download`."""

    download = make_blocking(AsyncClient.download)
