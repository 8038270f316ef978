"""The `token` and `audit` commands. They work on a server's files, whether or not it is running."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from click import Choice, Group, IntRange, argument, command, option

from facesieve.cli import options
from facesieve.cli.output import emit, note
from facesieve.errors import InputError

if TYPE_CHECKING:
    from facesieve.service.tokens import Role

_AUDIT_COLUMNS = ["time", "token", "gallery", "operation", "outcome", "status", "rows", "subjects"]
_AUDIT_COLUMNS += ["repeats", "name"]  # of a refusal, and of a token that was added or removed

token = Group(
    no_args_is_help=False, help="Add, list and remove a server's tokens. A running server follows at once."
)


@token.command()
@argument("name", help="What the audit log will call it.")
@option("--role", type=Choice(["match", "read", "write", "admin"]), required=True, help="What it may do.")
@option("--gallery", multiple=True, help="A gallery that it covers. Repeatable. By default it covers all.")
@option("--metrics-only", is_flag=True, help="Cover no gallery. A read token still gets /metrics.")
@options.threshold
@options.where
@option("--rate", type=IntRange(1), help="Faces a minute; by default 120.")
@options.token_dir
@options.audit_log
def add(
    name: str,
    role: Role,
    gallery: Sequence[str],
    metrics_only: bool,
    max_distance: float | None,
    min_similarity: float | None,
    where: Sequence[str],
    rate: int | None,
    token_dir: Path | None,
    audit_log: Path | None,
) -> None:
    """Make a token and print it. It cannot be shown again.

    A match token needs a threshold, and only a match token takes --where and --rate.
    """
    from facesieve.gallery.where import parse_where
    from facesieve.service.tokens import Token, Tokens

    if metrics_only and gallery:
        raise InputError("--metrics-only cannot go with --gallery")
    galleries = [] if metrics_only else list(gallery) or None
    tokens = Tokens(folder=token_dir)
    wanted = Token(name, role, galleries, max_distance, min_similarity, parse_where(where) or None, rate)
    secret = tokens.add(wanted)
    _record(tokens.folder, audit_log, "add_token", name=name, role=role)
    print(secret)


@token.command("list")
@options.token_dir
@options.output_format
def list_tokens(token_dir: Path | None, form: str) -> None:
    """List the named tokens and their rights."""
    import orjson

    from facesieve.service.tokens import Tokens

    columns = ("name", "role", "galleries", "max_distance", "min_similarity", "where", "rate")

    def cell(rights: Any, column: str) -> Any:
        value = getattr(rights, column)
        if form in ("json", "jsonl"):
            return value
        if column == "galleries":
            return "(all)" if value is None else ", ".join(value)
        return orjson.dumps(value).decode() if isinstance(value, dict) else value

    emit(
        columns,
        [[cell(each, column) for column in columns] for each in Tokens(folder=token_dir).named()],
        form,
    )


@token.command()
@argument("name")
@options.token_dir
@options.audit_log
def remove(name: str, token_dir: Path | None, audit_log: Path | None) -> None:
    """Revoke a token."""
    from facesieve.service.tokens import Tokens

    tokens = Tokens(folder=token_dir)
    tokens.remove(name)
    _record(tokens.folder, audit_log, "remove_token", name=name)
    note(f"Revoked the token {name}.")


@command()
@option("--subject", help="Only what happened to this subject.")
@option("--gallery", help="Only what happened in this gallery.")
@options.token_dir
@options.audit_log
@options.output_format
def audit(
    subject: str | None, gallery: str | None, token_dir: Path | None, audit_log: Path | None, form: str
) -> None:
    """Print a server's audit log: its writes, exports of features and refusals."""
    from facesieve.service import audit, tokens

    log = audit.AuditLog(token_dir or tokens.usual_folder(), audit_log)
    if not log.path.is_file():
        raise InputError(f"there is no audit log at {log.path}: name it with --token-dir or --audit-log")
    if subject is not None and not log.key_path.is_file():
        raise InputError(f"subjects cannot be found without the log's key, {log.key_path}")
    entries = log.entries(subject, gallery)
    emit(_AUDIT_COLUMNS, ([entry.get(column) for column in _AUDIT_COLUMNS] for entry in entries), form)


def _record(folder: Path, path: Path | None, operation: str, **details: Any) -> None:
    from facesieve.service import audit

    audit.AuditLog(folder, path).record(audit.Event("(command line)", None, operation, 200), **details)
