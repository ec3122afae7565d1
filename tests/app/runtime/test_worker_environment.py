import os

import pytest

from rlvisitor.app.runtime.process_pool import open_worker_pool


@pytest.mark.parametrize("value", [None, "offscreen"])
def test_worker_inherits_sdl_drivers_unchanged(monkeypatch, value):
    names = ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER")
    for name in names:
        monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name, raising=False)
    with open_worker_pool(1, 1) as pool:
        assert [pool.submit(os.getenv, name).result() for name in names] == [value, value]
