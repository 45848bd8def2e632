"""Calls that analyze, plot and compare versions."""

from collections.abc import Iterable
from pathlib import Path
from typing import Unpack

from pcaserve_client.options import AnalysisOptions, PlotOptions
from pcaserve_client.schemas import Analysis, Comparison, FeatureWeights
from pcaserve_client.transport import Transport, format_path
from pcaserve_client.upload import FilePath


class AnalysisCalls(Transport):
    async def analysis(self, model: str, **options: Unpack[AnalysisOptions]) -> Analysis:
        """Return a version's loadings, contributions, communalities and collinearity."""
        return await self._request_json("GET", format_path("/v1/models/{}/analysis", model), options)

    async def compare(self, model: str, other: str) -> Comparison:
        """Return the differences between two versions, and the affine map from the scores of `model` to `other`'s."""
        return await self._request_json("GET", format_path("/v1/models/{}/compare/{}", model, other))

    async def feature_weights(self, model: str, weights: Iterable[float], intercept: float = 0) -> FeatureWeights:
        """Convert a linear model of the scores to the equivalent linear model of the original features."""
        path = format_path("/v1/models/{}/feature-weights", model)
        linear_model = {"weights": list(map(float, weights)), "intercept": float(intercept)}
        return await self._request_json("POST", path, json=linear_model, is_idempotent=True)

    async def plot(
        self,
        model: str,
        plot: str,
        file: FilePath | None = None,
        *,
        format: str | None = None,
        **options: Unpack[PlotOptions],
    ) -> bytes:
        """Return a plot. `format` is `svg`, `png` or `json`; it defaults to the extension of `file`, or `svg`."""
        format = format or Path(file or "").suffix[1:].lower() or "svg"
        return await self._download_file(format_path("/v1/models/{}/plots/{}.{}", model, plot, format), options, file)

    async def report(self, model: str, file: FilePath | None = None, **options: Unpack[PlotOptions]) -> bytes:
        """Return the report as one self-contained HTML file."""
        return await self._download_file(format_path("/v1/models/{}/report", model), options, file)
