"""Each feature as a command, a Python call and a page, measured with none of its results cached."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

from rlvisitor import Workspace

# These caches are timed in their own rows, and the other features depend on them.
RETAINED_CACHES = ("maps", "listings-v2", "steps")


@dataclass(frozen=True)
class Feature:
    """A feature's command-line arguments, its Python call, and the link to its page if it has one."""

    arguments: tuple[object, ...]
    call: Callable[[Workspace], object]
    page: str = ""


def build_features(workspace: Workspace, temp_directory: Path) -> dict[str, Feature]:
    first, *_, last = workspace.agents()
    first_id, last_id, episode_id, t = first.id, last.id, last.episodes[0].id, 5
    table_path, video_path, report_path, array_path = (
        temp_directory / name for name in ("t.parquet", "f.gif", "r.html", "a.npy")
    )

    def make_link(page: str, **query: object) -> str:
        return f"{page}?{urlencode(query)}"

    def make_explore_link(**query: object) -> str:
        return make_link("explore", episode=episode_id, t=t, **query)

    return {
        "agents": Feature(("agents",), Workspace.agents, "agents"),
        "figure": Feature(
            ("figure", "map", temp_directory / "m.html"), lambda ws: ws.figure("map"), make_explore_link()
        ),
        "export": Feature(("export", table_path), lambda ws: ws.export(table_path)),
        "decisions": Feature(("decisions",), Workspace.decisions, make_explore_link(layer="decisions")),
        "clusters": Feature(("clusters",), Workspace.clusters, make_explore_link(colour="st-dbscan")),
        "similar": Feature(("similar", episode_id, t), lambda ws: ws.similar(episode_id, t)),
        "fidelity": Feature(("fidelity",), Workspace.fidelity),
        "label": Feature(
            ("label", "look", episode_id, 0, t),
            lambda ws: ws.labels.add("look", {episode_id: [(0, t)]}),
            make_explore_link(colour="label"),
        ),
        "findings": Feature(("findings",), Workspace.findings, make_explore_link(panel="findings")),
        "explain": Feature(
            ("explain", episode_id, t, "--method", "integrated-gradients", "--out", array_path),
            lambda ws: ws.explain(episode_id, t, "integrated-gradients"),
            make_explore_link(explain="integrated-gradients"),
        ),
        "counterfactual": Feature(
            ("counterfactual", episode_id, t),
            lambda ws: ws.counterfactual(episode_id, t),
            make_explore_link(panel="otherwise"),
        ),
        "what-if": Feature(
            ("what-if", episode_id, t, "--agent", first_id),
            lambda ws: ws.what_if(episode_id, t, agent=first_id),
        ),
        "highlights": Feature(
            ("highlights", last_id, "--diverse"),
            lambda ws: ws.highlights(last_id, diverse=True),
            make_link("highlights", agent=last_id),
        ),
        "rules": Feature(("rules", last_id), lambda ws: ws.rules(last_id)),
        "compare": Feature(
            ("compare", first_id, last_id),
            lambda ws: ws.compare(first_id, last_id),
            make_link("compare", a=first_id, b=last_id),
        ),
        "diff": Feature(("diff", first_id, last_id), lambda ws: ws.diff(first_id, last_id)),
        "disagreements": Feature(
            ("disagreements", last_id, first_id), lambda ws: ws.disagreements(last_id, first_id)
        ),
        "outcomes": Feature(
            ("outcomes", last_id), lambda ws: ws.outcomes(last_id), make_link("outcomes", domain=last_id)
        ),
        "clip": Feature(
            ("clip", episode_id, video_path, "--end", 8), lambda ws: ws.clip(episode_id, video_path, end=8)
        ),
        "report": Feature(("report", report_path), lambda ws: ws.report(report_path)),
    }


def clear_cached_results(directory: Path, retained: tuple[str, ...] = RETAINED_CACHES) -> None:
    for cache_directory in directory.glob("derived/*"):
        if not cache_directory.name.startswith(retained):
            shutil.rmtree(cache_directory)
