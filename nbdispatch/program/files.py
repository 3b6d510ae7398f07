"""Versioned JSON files, written whole or not at all."""

import json
import os
import secrets
from pathlib import Path
from typing import Any


def write_text(path: str | os.PathLike[str], text: str) -> None:
    final = Path(path).expanduser().resolve()
    draft = final.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("x", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if final.is_file():
            draft.chmod(final.stat().st_mode)
        draft.replace(final)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def write(path: str | os.PathLike[str], kind: str, version: int, content: dict[str, Any]) -> None:
    write_text(path, json.dumps({"format": kind, "version": version, **content}, indent=1) + "\n")


def read(path: str | os.PathLike[str], kind: str, newest: int, most_bytes: int) -> dict[str, Any]:
    name = os.fspath(path)
    with Path(path).expanduser().open("rb") as file:
        data = file.read(most_bytes + 1)
    if len(data) > most_bytes:
        raise ValueError(f"{name} is larger than the limit of {most_bytes:,} bytes for {kind}")
    try:
        content = json.loads(data)
    except RecursionError:
        raise ValueError(f"{name} is damaged: it is nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"{name} is damaged or is not JSON: {error}") from None
    if not isinstance(content, dict) or content.get("format") != kind:
        raise ValueError(f'{name} is not a file of {kind}: it lacks "format": "{kind}"')
    version = content.get("version")
    if type(version) is not int or version < 1:
        raise ValueError(f"{name} is damaged: its version is not a positive whole number")
    if version > newest:
        raise ValueError(
            f"{name} has format version {version}, and this nbdispatch reads up to {newest}; upgrade it"
        )
    return content
