"""The dashboard's CSS for one notebook output: only the rules that it uses, confined to its element."""

import re
from collections.abc import Iterator
from functools import cache

from rlvisitor.app.presenters.report import ASSETS_DIRECTORY
from rlvisitor.cache.io.ids import make_id

LAST_STYLESHEET = "notebook.css"
THEME_SELECTOR, DARK_THEME_SELECTOR = "html[data-bs-theme]", 'html[data-bs-theme="dark"]'
# How JupyterLab, VS Code and Colab mark a dark theme.
DARK_HOST_SELECTOR = ':is([data-jp-theme-light="false"], .vscode-dark, html[theme="dark"]) &'
# The outer id makes this outrank the notebook's rules, and the inner id makes the dashboard's outrank this.
RESET_RULE = "& *{all:revert;box-sizing:border-box}"


def wrap_with_styles(content: str) -> str:
    """Return the HTML `content` with its styles, which neither affect nor inherit the notebook's."""
    body = f'<div id="rlvisitor" class="report notebook-output">{content}</div>'
    names = {
        {"class": ".", "id": "#"}[attribute] + name
        for attribute, value in re.findall(r' (class|id)="([^"]*)"', body)
        for name in value.split()
    }
    rules = "".join(rule for rule, alternatives in _load_rules() if any(map(names.issuperset, alternatives)))
    # Outputs with different rules must not share a scope, or one would reorder the cascade of another.
    scope_id = make_id("rlvisitor-", rules.encode())
    return (
        f'<div id="{scope_id}" class="tex2jax_ignore mathjax_ignore">'
        f"<style>#{scope_id}{{{RESET_RULE}{rules}}}</style>{body}</div>"
    )


@cache
def _load_rules() -> list[tuple[str, list[set[str]]]]:
    """Return each nestable rule, with the classes and ids that each of its selectors requires."""
    paths = sorted(ASSETS_DIRECTORY.glob("css/*.css"), key=lambda path: (path.name == LAST_STYLESHEET, path))
    rules = []
    for selector, block in _iter_rules("".join(path.read_text(encoding="utf-8") for path in paths)):
        if selector in (THEME_SELECTOR, DARK_THEME_SELECTOR):
            rules.append((("&" if selector == THEME_SELECTOR else DARK_HOST_SELECTOR) + block, [set[str]()]))
        elif not selector.startswith("@"):
            rules.append((selector + block, _list_required_names(selector)))
    return rules


def _iter_rules(stylesheet: str) -> Iterator[tuple[str, str]]:
    """Yield the prelude and the block of each top-level rule."""
    text = re.sub(r"\s+", " ", re.sub(r"/\*.*?\*/", "", stylesheet, flags=re.DOTALL))
    depth = rule_start = block_start = 0
    for brace in re.finditer(r"[{}]", text):
        if depth == 0:
            block_start = brace.start()
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            yield text[rule_start:block_start].strip(), text[block_start : brace.end()]
            rule_start = brace.end()


def _list_required_names(selector: str) -> list[set[str]]:
    """Return the names outside brackets of each selector in a list. Those inside may be optional."""
    replacement_count = 1
    while replacement_count:
        selector, replacement_count = re.subn(r"\([^()]*\)|\[[^][]*\]", "", selector)
    return [set(re.findall(r"[.#][\w-]+", part)) for part in selector.split(",")]
