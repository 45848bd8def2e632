"""Print the fractions of rows flagged on public data at alpha=0.01. The argument is the data directory."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

from pcaserve.pca.core.config import Method
from tests.model.samples import fit_model
from tests.pca.public_data import ADBENCH, TennesseeEastman, compute_adbench_rates


def measure_rates(directory: Path) -> Iterator[tuple[str, Sequence[float]]]:
    tep = TennesseeEastman(directory / "tep")
    for method in get_args(Method):
        yield f"Tennessee Eastman, `method={method}`", tep.compute_rates(fit_model(tep.training, method=method))
    yield "Tennessee Eastman, 10% missing values when scoring", tep.compute_rates_with_missing_in_scoring()
    yield "Tennessee Eastman, 10% missing values in training", tep.compute_rates_with_missing_in_training()
    for outliers in ("keep", "drop"):
        rates = tep.compute_rates(fit_model(tep.contaminated, outliers=outliers))
        yield f"Tennessee Eastman, ten faulty training rows, `outliers={outliers}`", rates
    for dataset in ADBENCH:
        yield f"ADBench {dataset.partition('_')[2]}", compute_adbench_rates(directory / "adbench", dataset)


if __name__ == "__main__":
    print("| Data | False alarms | Faulty rows detected |\n|---|--:|--:|")
    for case, (false_alarm_rate, detection_rate) in measure_rates(Path(sys.argv[1])):
        print(f"| {case} | {false_alarm_rate:.2%} | {detection_rate:.1%} |")
