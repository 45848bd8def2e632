"""Human-readable output of a version's document."""

from itertools import accumulate

from pcaserve.cli.output import Percentage, print_json, print_line, print_table
lazy from pcaserve_client.schemas import VersionDocument

_MAX_COMPONENTS = 20
_MAX_NAMES = 12


def print_version(document: VersionDocument, as_json: bool) -> None:
    """Print a version's features, explained variance and findings."""
    if as_json:
        print_json(document)
        return
    name, version, features = document["model"], document["version"], document["features"]
    alias_text = f" ({', '.join(document['aliases'])})" if document["aliases"] else ""
    print_line(f"{name}@{version}{alias_text}: {document['method']} PCA of {document['n_samples']:,} rows")
    if document["description"]:
        print_line(document["description"])
    print_line(f"Features ({len(features):,}): {_abbreviate_names(features)}")
    if ignored_columns := document["ignored_columns"]:
        print_line(f"Ignored columns: {_abbreviate_names(ignored_columns)}")
    print_line()
    _print_explained_variance(document["explained_variance"], document["explained_variance_ratio"])
    for finding in document["findings"]:
        message = finding["message"]
        if finding["code"] == "not_promoted":  # the server's message describes an HTTP request
            message = f"{name} still resolves to an older version. To promote: pcaserve alias {name} default {version}"
        print_line(f"\n{finding['code']}: {message}")


def _print_explained_variance(variances: list[float], ratios: list[float]) -> None:
    components = zip(variances[:_MAX_COMPONENTS], ratios, accumulate(ratios), strict=False)
    rows = [
        (f"PC{number}", variance, Percentage(ratio), Percentage(cumulative_ratio))
        for number, (variance, ratio, cumulative_ratio) in enumerate(components, 1)
    ]
    print_table(("Component", "Variance", "Ratio", "Cumulative"), rows)
    if len(variances) > len(rows):
        print_line(f"and {len(variances) - len(rows):,} more, for a total of {sum(ratios):.1%}")


def _abbreviate_names(names: list[str]) -> str:
    return ", ".join(names[:_MAX_NAMES]) + (", ..." if len(names) > _MAX_NAMES else "")
