"""Commands on stored API keys."""

from typing import Annotated, Literal

from typer import Argument, Option

from pcaserve.cli.options import JsonFlag, ServerOptions
from pcaserve.cli.output import ColumnSource, print_items, print_json, print_line, print_result, print_status

KeyName = Annotated[str, Argument(metavar="NAME", description="The key's name.")]


def create_key(
    name: KeyName,
    *,
    role: Annotated[Literal["client", "operator", "trainer", "admin"], Option(description="The key's permissions.")],
    models: Annotated[
        list[str] | None, Option(description="A glob of the models that it may access. Repeatable.")
    ] = None,
    expires_at: Annotated[str | None, Option(description="The expiry time, such as 2030-01-01T00:00Z.")] = None,
    as_json: JsonFlag = False,
    server: ServerOptions,
) -> None:
    """Create a key, and print its secret to standard output."""
    created_key = server.client.create_key(name, role, models=models, expires_at=expires_at)
    if as_json:
        print_json(created_key)
    else:
        print_status(f"Created the {role} key {name}. Store the secret now; it cannot be shown again.")
        print_line(created_key["key"])


def list_keys(*, as_json: JsonFlag = False, server: ServerOptions) -> None:
    """List the stored keys."""
    columns: dict[str, ColumnSource] = {"Name": "name", "Role": "role", "Models": lambda key: key["models"] or "*"}
    columns |= {"Expires": "expires_at", "Created": "created_at", "By": "created_by"}
    empty_message = "There are no stored keys. `pcaserve create-key` creates one."
    print_items(server.client.list_keys(), columns, as_json, empty_message)


def delete_key(name: KeyName, *, as_json: JsonFlag = False, server: ServerOptions) -> None:
    """Revoke a stored key."""
    server.client.delete_key(name)
    print_result({"deleted": [name]}, f"Revoked the key {name}.", as_json)


def show_identity(*, as_json: JsonFlag = False, server: ServerOptions) -> None:
    """Show the name, role and models of the key in PCASERVE_API_KEY."""
    identity = server.client.get_identity()
    summary = f"{identity['name']}: {identity['role']} for the models {', '.join(identity['models'] or '*')}"
    print_result(identity, summary, as_json)


COMMANDS = {"create-key": create_key, "keys": list_keys, "delete-key": delete_key, "identity": show_identity}
