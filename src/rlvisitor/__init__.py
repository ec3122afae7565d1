"""See what a reinforcement-learning agent does, and why."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rlvisitor.analysis.core.errors import VisitorError
    from rlvisitor.analysis.envs.domain_env import DomainEnv, register_envs
    from rlvisitor.analysis.outcomes.domain import Domain, Parameter, PictureKey
    from rlvisitor.app.server.factory import create_app
    from rlvisitor.app.server.mount import mount
    from rlvisitor.app.training.callback import VisitorCallback
    from rlvisitor.app.training.wrapper import RecordEpisodes
    from rlvisitor.app.notebook.workspace import Workspace

    __version__: str

__all__ = [
    "Domain",
    "DomainEnv",
    "Parameter",
    "PictureKey",
    "RecordEpisodes",
    "VisitorCallback",
    "VisitorError",
    "Workspace",
    "create_app",
    "mount",
    "register_envs",
]

# Imported on first use, so that a training script does not load Dash.
_MODULE_BY_NAME = {
    "Domain": "rlvisitor.analysis.outcomes.domain",
    "DomainEnv": "rlvisitor.analysis.envs.domain_env",
    "Parameter": "rlvisitor.analysis.outcomes.domain",
    "PictureKey": "rlvisitor.analysis.outcomes.domain",
    "RecordEpisodes": "rlvisitor.app.training.wrapper",
    "VisitorCallback": "rlvisitor.app.training.callback",
    "VisitorError": "rlvisitor.analysis.core.errors",
    "Workspace": "rlvisitor.app.notebook.workspace",
    "create_app": "rlvisitor.app.server.factory",
    "mount": "rlvisitor.app.server.mount",
    "register_envs": "rlvisitor.analysis.envs.domain_env",
}


def __getattr__(name: str) -> object:
    if name == "__version__":
        from importlib.metadata import version

        return version(__name__)
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'rlvisitor' has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
