"""Directories and files that other accounts of the machine must not read."""

import os
import secrets
from functools import partial
from pathlib import Path

from rlvisitor.analysis.core.errors import VisitorError

MIN_TOKEN_LENGTH = 16


def make_private_directory(directory: Path) -> Path:
    """Create `directory`, or restrict an existing one, with mode 700. Only its owner can do the latter."""
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        directory.chmod(0o700)
    except OSError as error:
        raise VisitorError(
            f"Cannot make {directory} private to this account: {error.strerror}. "
            "Set RLVISITOR_CACHE to a directory of your own."
        ) from error
    return directory


def load_or_create_token(token_file: Path) -> str:
    """Return the first line of `token_file`, which gets a random token and mode 600 if it is new."""
    make_private_directory(token_file.parent)
    # In append mode, two servers that start at once both read the line that was written first.
    with open(token_file, "a+", encoding="utf-8", opener=partial(os.open, mode=0o600)) as file:
        if not file.tell():
            file.write(f"{secrets.token_urlsafe(24)}\n")
        file.seek(0)
        token = file.readline().strip()
    if len(token) < MIN_TOKEN_LENGTH:
        raise VisitorError(
            f"The token in {token_file} must have at least {MIN_TOKEN_LENGTH} characters, "
            f"got {len(token)}. Delete the file to generate a new token."
        )
    return token
