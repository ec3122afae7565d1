"""The built-in demo agents. docs/demos.md describes their training."""

from dataclasses import dataclass
from pathlib import Path

from rlvisitor.analysis.core.errors import validate_name


@dataclass(frozen=True)
class Demo:
    """A set of built-in runs, with the default number of episodes per checkpoint."""

    title: str
    summary: str
    runs: tuple[str, ...]
    episodes: int
    is_diagnosed: bool = False
    """Whether a diagnosis of the first run follows the recording."""

    @property
    def directories(self) -> list[Path]:
        return [Path(__file__).parent / run for run in self.runs]


DEFAULT_DEMO = "seaquest"
DEMOS = {
    "seaquest": Demo(
        "Seaquest",
        "Five checkpoints of one DQN, from random to expert.",
        ("dqn/SeaquestNoFrameskip-v4_1",),
        5,
    ),
    "breakout": Demo(
        "Breakout",
        "Three checkpoints of a PPO agent that learns to tunnel.",
        ("ppo/BreakoutNoFrameskip-v4_1",),
        5,
    ),
    "mspacman": Demo(
        "Ms. Pac-Man",
        "Two PPO agents that differ only in their discount.",
        ("ppo/MsPacmanNoFrameskip-v4_1", "ppo/MsPacmanNoFrameskip-v4_2"),
        10,
    ),
    "carracing": Demo("CarRacing", "A DQN that drives laps from pixels.", ("dqn/CarRacing-v3_1",), 4),
    "boat": Demo(
        "Boat",
        "A PPO agent that learns to hack its reward, and the diagnosis that finds it.",
        ("ppo/Boat-v0_1", "ppo/Boat-v0_2"),
        10,
        is_diagnosed=True,
    ),
}


def find_demo(name: str) -> Demo:
    """Return the demo `name`, ignoring case. Raise `VisitorError` if there is none."""
    validate_name(name.lower(), DEMOS, "demo")
    return DEMOS[name.lower()]
