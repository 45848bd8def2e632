"""Commands on models, versions and aliases."""

import sys
from typing import Annotated

from typer import Argument, Option, confirm

from pcaserve.cli.formatting import print_version
from pcaserve.cli.options import ForceFlag, JsonFlag, ModelName, ModelReference, OptionalModelName, ServerOptions
from pcaserve.cli.output import ColumnSource, print_items, print_result
from pcaserve.errors import Invalid

YesFlag = Annotated[bool, Option("--yes", "-y", description="Do not ask for confirmation.")]

_MODEL_COLUMNS: dict[str, ColumnSource] = {
    "Model": "model",
    "Versions": "n_versions",
    "Latest": "latest_version",
    "Aliases": lambda model: [f"{alias}={version}" for alias, version in model["aliases"].items()],
    "Created": "created_at",
}
_VERSION_COLUMNS = {
    "Version": "version",
    "Aliases": "aliases",
    "Method": "method",
    "Rows": "n_samples",
    "Features": "n_features",
    "Components": "n_components",
    "Created": "created_at",
    "Description": "description",
}
_HISTORY_COLUMNS: dict[str, ColumnSource] = {
    "Time": "at",
    "Event": "event",
    "Alias": "alias",
    "Version": "version",
    "Previous": "previous_version",
    "Actor": "actor",
}


def list_models(name: OptionalModelName = None, *, as_json: JsonFlag = False, server: ServerOptions) -> None:
    """List the models, or the versions of one model."""
    if name is None:
        print_items(server.client.models(), _MODEL_COLUMNS, as_json, "There are no models. `pcaserve fit` creates one.")
    else:
        print_items(server.client.versions(name), _VERSION_COLUMNS, as_json)


def describe_version(model: ModelReference, *, as_json: JsonFlag = False, server: ServerOptions) -> None:
    """Show a version's components and findings."""
    print_version(server.client.describe(model), as_json)


def list_history(name: ModelName, *, as_json: JsonFlag = False, server: ServerOptions) -> None:
    """List a model's fits, alias moves and deletions."""
    print_items(server.client.history(name), _HISTORY_COLUMNS, as_json)


def set_alias(
    name: ModelName,
    alias: Annotated[str, Argument(metavar="ALIAS", description="Such as production. NAME alone means `default`.")],
    version: Annotated[int | None, Argument(metavar="[VERSION]", description="The alias's new target.")] = None,
    *,
    expected_version: Annotated[
        int | None, Option(description="Its required current target; 0 if it must not exist.")
    ] = None,
    force: ForceFlag = False,
    should_delete: Annotated[bool, Option("--delete", description="Delete the alias.")] = False,
    as_json: JsonFlag = False,
    server: ServerOptions,
) -> None:
    """Set an alias to a version, or delete the alias."""
    if should_delete == (version is not None) or (should_delete and expected_version is not None):
        raise Invalid("invalid_option", "Pass either VERSION, or --delete without other options.")
    if version is None:
        server.client.delete_alias(name, alias)
        print_result({"deleted": [f"{name}@{alias}"]}, f"Deleted the alias {name}@{alias}.", as_json)
        return
    document = server.client.set_alias(name, alias, version, expected_version=expected_version, force=force)
    previous_text = f" (previously {document['previous_version']})" if document["previous_version"] else ""
    print_result(document, f"{name}@{alias} is version {version}{previous_text}.", as_json)


def set_component_names(
    model: ModelReference,
    pairs: Annotated[
        list[str] | None, Argument(metavar="[COMPONENT=NAME]...", description="Such as PC1=body. Omit to clear.")
    ] = None,
    *,
    as_json: JsonFlag = False,
    server: ServerOptions,
) -> None:
    """Replace the names that plots and reports show for a version's components."""
    if invalid_pairs := [pair for pair in pairs or () if "=" not in pair]:
        raise Invalid("invalid_option", f"{invalid_pairs[0]!r} must have the form COMPONENT=NAME, such as PC1=body.")
    names = dict(pair.split("=", 1) for pair in pairs or ())
    document = server.client.set_component_names(model, names)
    print_result(document, f"{document['model']}@{document['version']} has {len(names)} component names.", as_json)


def delete_model(
    model: ModelReference, *, is_confirmed: YesFlag = False, as_json: JsonFlag = False, server: ServerOptions
) -> None:
    """Delete a version (name@3) or a whole model."""
    _confirm_deletion(model if "@" in model else f"{model} and all its versions", is_confirmed)
    server.client.delete(model)
    print_result({"deleted": [model]}, f"Deleted {model}.", as_json)


def clear_scratch(
    name: OptionalModelName = None,
    *,
    retained_versions: Annotated[
        list[str] | None, Option("--keep", description="A name@3 to retain. Repeatable.")
    ] = None,
    is_confirmed: YesFlag = False,
    as_json: JsonFlag = False,
    server: ServerOptions,
) -> None:
    """Delete RemotePCA's scratch models.

    With NAME, delete the versions of that model that RemotePCA fitted. Versions with an alias are retained.
    """
    _confirm_deletion(f"every user's RemotePCA {f'versions of {name}' if name else 'scratch models'}", is_confirmed)
    deleted_references = server.client.clear_scratch(name, keep=retained_versions or ())
    print_result({"deleted": deleted_references}, f"Deleted {len(deleted_references):,}.", as_json)


def _confirm_deletion(target: str, is_confirmed: bool) -> None:
    if is_confirmed:
        return
    if not sys.stdin.isatty():
        raise Invalid("invalid_option", f"Deleting {target} is irreversible, and requires --yes.")
    confirm(f"Delete {target}?", abort=True, err=True)


COMMANDS = {
    "models": list_models,
    "describe": describe_version,
    "history": list_history,
    "alias": set_alias,
    "component-names": set_component_names,
    "delete": delete_model,
    "clear-scratch": clear_scratch,
}
