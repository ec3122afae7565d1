"""Callbacks, layouts and scripts refer to each other by strings, which no type checker compares."""

import json
import re

import pytest
from plotly.io.json import to_json_plotly

from rlvisitor.app.pages.shell import PAGES
from rlvisitor.app.server.factory import ASSETS_DIRECTORY, build_dashboard, create_context
from rlvisitor.app.settings import Settings

TOKEN = "sixteen-letters-or-more"
# A callback renders this component, inside an expanded agent card.
DYNAMIC_IDS = {"card-episodes"}


@pytest.fixture
def context(tmp_path):
    return create_context(Settings(workspace=tmp_path / "workspace", token=TOKEN, demo=False))


@pytest.fixture
def app(context):
    return build_dashboard(context)


def fetch(app, path):
    return app.server.test_client().get(path, headers={"Authorization": f"Bearer {TOKEN}"})


def test_callback_ids_exist_in_a_layout(context, app):
    layouts = [app.layout, *(page.build_layout(context) for page in PAGES.values())]
    layout_ids = set(re.findall(r'"id":\s?"([^"]+)"', "".join(map(to_json_plotly, layouts))))
    callback_ids = set()
    for callback in fetch(app, "/_dash-dependencies").json:
        callback_ids |= {dependency["id"] for dependency in callback["inputs"] + callback["state"]}
        callback_ids |= set(re.findall(r"([\w-]+)\.\w", callback["output"]))
    assert callback_ids - layout_ids == DYNAMIC_IDS


def test_clientside_functions_match_the_entry_module(app):
    functions = [callback["clientside_function"] for callback in fetch(app, "/_dash-dependencies").json]
    used_names = {
        function["function_name"]
        for function in functions
        if function and function["namespace"] == "rlvisitor"
    }
    source = (ASSETS_DIRECTORY / "js" / "main.mjs").read_text(encoding="utf-8")
    namespace_source = source.partition("dash_clientside.rlvisitor = {")[2].partition("\n};")[0]
    assert used_names == set(re.findall(r"^  (\w+)", namespace_source, re.M))


def test_page_loads_only_the_entry_module(app):
    assert re.findall(r'src="/assets/([^"?]+)', fetch(app, "/").text) == ["js/main.mjs"]
    assert fetch(app, "/assets/js/core/url_state.mjs").mimetype == "text/javascript"


def test_only_modules_with_a_content_hash_are_cached(app):
    import_map = json.loads(re.search(r'type="importmap">(.*?)</script>', fetch(app, "/").text)[1])["imports"]
    assert "/assets/js/main.mjs" not in import_map
    assert "immutable" in fetch(app, import_map["/assets/js/core/dom.mjs"]).headers["Cache-Control"]
    assert fetch(app, "/assets/js/core/dom.mjs").headers["Cache-Control"] == "no-cache"
