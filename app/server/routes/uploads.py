"""The upload route. It streams a file to disk, where the file stays until it has been imported."""

import re
import shutil
from pathlib import Path

from flask import Blueprint, Response, jsonify, request

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.importers.registry import IMPORTERS_BY_SUFFIX, get_suffix
from rlvisitor.analysis.importers.unsupported_formats import reject_unsupported_name
from rlvisitor.app.context.dashboard_context import DashboardContext

# Uploads that are not imported stay for a day, and may total this many times `max_upload_mb`.
PENDING_UPLOAD_LIMIT_FACTOR = 5


def register_routes(blueprint: Blueprint, context: DashboardContext) -> None:
    def upload_file() -> Response:
        context.permissions.check_writable()
        request.max_content_length = max_bytes = context.settings.max_upload_mb << 20
        # A cross-site form cannot send this content type.
        if request.mimetype != "application/octet-stream":
            raise VisitorError(
                f"An upload's Content-Type must be application/octet-stream, got {request.mimetype!r}."
            )
        name = re.sub(r"[^\w.,() -]", "_", request.args.get("name", ""))[-100:].lstrip(". ")
        if get_suffix(Path(name)) not in IMPORTERS_BY_SUFFIX:
            reject_unsupported_name(Path(name))
            raise VisitorError(
                f"Cannot import {name}. The file name must end in one of: {', '.join(IMPORTERS_BY_SUFFIX)}."
            )
        if not (size := request.content_length or 0):
            raise VisitorError(f"{name} is empty.")
        if size > max_bytes:
            raise VisitorError(
                f"{name} is over {max_bytes >> 20:,} MB: it has {size:,} bytes, and max_upload_mb allows "
                f"{max_bytes:,}. Give the file's path instead."
            )
        context.uploads.remove_stale_files()
        pending_bytes = sum(file.stat().st_size for file in context.uploads.directory.glob("*/*"))
        if size + pending_bytes > PENDING_UPLOAD_LIMIT_FACTOR * max_bytes:
            raise VisitorError("Too many uploads are waiting to be imported. Give the file's path instead.")
        upload_directory = context.uploads.make_temp_path()
        with context.uploads.write_atomically(upload_directory) as temp_directory:
            temp_directory.mkdir()
            with (temp_directory / name).open("wb") as file:
                shutil.copyfileobj(request.stream, file)
        return jsonify(path=str(upload_directory / name))

    blueprint.add_url_rule("/upload", "upload", upload_file, methods=["POST"])
