"""The environment menu, for pages that display one environment at a time."""

from typing import Any

from rlvisitor.analysis.core.catalog import Environment
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.components.common.controls import Node, build_attributes, build_menu


def get_environment_titles(context: DashboardContext) -> dict[str, str]:
    """Return the titles of the environments that have episodes, by environment key."""
    return {env.key: env.title for env in context.workspace_cache.get_catalog().environments if env.episodes}


def build_environment_menu(context: DashboardContext, current: Environment) -> Node:
    """Build the menu, or return None if there is only one environment to choose."""
    titles = get_environment_titles(context)
    return build_menu("", "env", titles, current.key, "Environment") if len(titles) > 1 else None


def build_default_environment_attribute(context: DashboardContext) -> dict[str, Any]:
    """Build `data-env` for a page's root element. The browser adds it to a URL that has no `env` key."""
    default_environment = context.workspace_cache.find_environment("")
    return build_attributes(data_env=default_environment and default_environment.key)
