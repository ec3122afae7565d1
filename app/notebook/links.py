"""The link at which a view opens."""

from urllib.parse import parse_qsl, urlencode, urlsplit

from rlvisitor.analysis.core.catalog import Catalog
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.app.pages.shell import AGENT_KEY_BY_PAGE, HOME_PAGE, PAGES
from rlvisitor.app.url_state import URL_KEYS, extract_query_string
from rlvisitor.app.workflows.common.validation import IdLike, get_id


def resolve_link(catalog: Catalog, target: IdLike | None, agent: IdLike | None) -> str:
    """Return "PAGE?QUERY" for the arguments of `Workspace.show`."""
    page, params = _resolve_target(catalog, HOME_PAGE if target is None else get_id(target))
    if agent is not None:
        agent_params = _build_agent_params(catalog, page, get_id(agent))
        params = [item for item in params if item[0] not in agent_params] + [*agent_params.items()]
    return f"{page}?{urlencode(params)}"


def _resolve_target(catalog: Catalog, target: str) -> tuple[str, list[tuple[str, str]]]:
    for agent in catalog.agents:
        if target == agent.id:
            return HOME_PAGE, [*_build_agent_params(catalog, HOME_PAGE, agent.id).items()]
        if any(target == info.id for info in agent.episodes):
            params = _build_agent_params(catalog, HOME_PAGE, agent.id) | {"episode": target, "t": "0"}
            return HOME_PAGE, [*params.items()]
    link = f"?{target}" if "=" in target and "?" not in target else target
    query = extract_query_string(link if "?" in link else f"{link}?")
    # Among the unknown keys is the token of a copied link.
    items = [item for item in parse_qsl(query) if item[0] in URL_KEYS]
    parts = urlsplit(link)
    # A link may come from a dashboard with any prefix.
    path = f"/{parts.path.strip('/')}"
    if page := next((page for page in PAGES if path.endswith(f"/{page}")), None):
        return page, items
    if (parts.netloc or items) and (path == "/" or parts.path.endswith("/")):
        return HOME_PAGE, items
    raise VisitorError(
        f"target must be a page, a link, or an agent or an episode of this workspace, got {target!r}. "
        f"Pages: {', '.join(PAGES)}."
    )


def _build_agent_params(catalog: Catalog, page: str, agent_id: str) -> dict[str, str]:
    params = {"env": catalog.get_agent_environment(agent_id).key}
    if page == HOME_PAGE:
        return params | {"focus": f"agent:{agent_id}", "open": agent_id}
    if page not in AGENT_KEY_BY_PAGE:
        raise VisitorError(
            f"agent applies only to the pages {', '.join([HOME_PAGE, *AGENT_KEY_BY_PAGE])}, got {page!r}."
        )
    return params | {AGENT_KEY_BY_PAGE[page]: agent_id}
