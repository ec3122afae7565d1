from pathlib import Path

import gymnasium as gym
import pytest

from rlvisitor.app.presenters.redaction import Redactor
from tests.support.envs import Corridor, move_right


def test_report_omits_credentials_and_paths(workspace, tmp_path, monkeypatch):
    arguments = {
        "api_key": "correct horse",
        "prices": "/home/ada/My Data/prices.csv",
        "broker": {"url": "https://ada:swordfish@broker.example", "auth": ["ada", "open-sesame"]},
        "gravity": 9.81,
    }
    spec = gym.envs.registration.EnvSpec("Market-v0", lambda **_: Corridor())
    monkeypatch.setitem(gym.registry, spec.id, spec)
    [agent] = workspace.record(move_right, spec.id, episodes=2, env_args=arguments, name="key correct horse")
    workspace.describe(agent.id, "Trained in /scratch/ada/run7, 3/4 of the way")
    workspace.labels.add("see ~/ada/notes", {agent.episodes[0].id: [(0, 2)]}, "It sends correct horse")
    workspace.embed(method="pca")
    workspace.report(tmp_path / "report.html")
    report = (tmp_path / "report.html").read_text(encoding="utf-8").replace("\\u002f", "/")
    private_texts = ("correct horse", "My Data", "swordfish", "open-sesame", "/ada/", str(tmp_path))
    assert [text for text in private_texts if text in report] == []
    public_texts = (
        "api_key=[redacted]",
        "gravity=9.81",
        "broker.example",
        "3/4 of the way",
        "data:image/png",
    )
    assert [text for text in public_texts if text not in report] == []


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"password": "abc", "size": 3}, "password=[redacted], size=3"),
        ({"accessToken": 1234}, "accessToken=[redacted]"),
        ({"config": {"secret": "a b"}}, "config={'secret': [redacted]}"),
        ({"wandb_key": "0a1b2c3d4e"}, "wandb_key=[redacted]"),
        ({"account": "0123456789abcdef0123456789"}, "account=[redacted]"),
        ({"url": "https://a.example/?token=abc&n=2"}, "url=https://a.example/?token=[redacted]&n=2"),
        ({"data": "clients/acme.csv"}, "data=[redacted]"),
        ({"log_dir": "runs/acme"}, "log_dir=[redacted]"),
        ({"maps": ["C:\\My Maps\\a"]}, "maps=['[redacted]']"),
        ({"game": "ALE/Pong-v5", "obs_key": "observation", "max_tokens": 100000, "use_auth": True}, None),
        ({"xml_file": "hopper.xml", "bypass": "always", "map_name": "8x8"}, None),
    ],
)
def test_arguments_are_redacted_by_name_or_value(arguments, expected):
    redactor = Redactor([arguments], Path("/w/space"))
    text = ", ".join(f"{name}={value}" for name, value in arguments.items())
    assert redactor.redact_text(text) == (expected or text)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ('info_api_key == "abc" and t > 3', "info_api_key == [redacted] and t > 3"),
        ("`info_auth.token`!='a b'", "`info_auth.token`!=[redacted]"),
        ("info_secret not in ['a]', 'b']", "info_secret not in [redacted]"),
        ("'abc' == info_password", "[redacted] == info_password"),
        ("info_token == 12345678", "info_token == [redacted]"),
        ('info_map == "/home/ada/My Maps/a.txt"', 'info_map == "[redacted]"'),
        ('info_token == 1 and action in ["LEFT", "RIGHT"] and reward/2 >= 1', None),
    ],
)
def test_private_values_in_queries_are_redacted(query, expected):
    assert Redactor([], Path("/w/space"), [query]).redact_text(query) == (expected or query)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Cannot load /my work/space/maps/a.json: damaged.", "Cannot load [redacted]: damaged."),
        ("From D:\\runs\\a.zip and ../b.", "From [redacted] and [redacted]."),
        ("Use hf_" + "aB3" * 8, "Use [redacted]"),
        ("Authorization: Bearer abcdefgh12", "Authorization: Bearer [redacted]"),
        ("The token: left of the door, up/down/left, 30 steps /s, https://a.example/b/c", None),
    ],
)
def test_free_text_is_redacted_by_pattern(text, expected):
    assert Redactor([], Path("/my work/space")).redact_text(text) == (expected or text)
