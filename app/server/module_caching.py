"""Caching of the ES modules in the browser, which would otherwise request each of them at every page load."""

import json
from html import escape
from pathlib import Path

from dash import Dash
from flask import Flask, Response, request

from rlvisitor.cache.io.ids import make_id

ENTRY_MODULE = "main.mjs"
CACHE_CONTROL = "private, max-age=31536000, immutable"


def register_module_caching(app: Dash, server: Flask, assets_directory: Path) -> None:
    """Give each imported module a URL with the hash of its content, through an import map, and preload it."""
    versioned_urls = {
        url: f"{url}?v={make_id('', path.read_bytes())}"
        for path in sorted(assets_directory.rglob("*.mjs"))
        if path.name != ENTRY_MODULE
        for url in [app.get_asset_url(path.relative_to(assets_directory).as_posix())]
    }
    import_map = json.dumps({"imports": versioned_urls}).replace("<", "\\u003c")
    tags = [
        f'<script type="importmap">{import_map}</script>',
        *(f'<link rel="modulepreload" href="{escape(url)}">' for url in versioned_urls.values()),
    ]
    app.index_string = app.index_string.replace("</head>", "\n".join([*tags, "</head>"]))

    @server.after_request
    def allow_caching(response: Response) -> Response:
        if response.status_code == 200 and request.path.endswith(".mjs") and "v" in request.args:
            response.headers["Cache-Control"] = CACHE_CONTROL
        return response
