"""The sidebar form that attaches a network to imported trajectories."""

import numpy as np
import torch
from playwright.sync_api import expect

from tests.support.browser import serve_dashboard, wait_for_render
from tests.support.policy_files import build_cartpole_controller


def test_form_attaches_a_state_dict(page, workspace, tmp_path):
    network, directory = build_cartpole_controller(), tmp_path / "allowed"
    directory.mkdir()
    torch.save(network.state_dict(), directory / "policy.pth")
    observations = torch.randn(200, 4, generator=torch.Generator().manual_seed(0)) / 10
    actions, timeouts = network(observations).argmax(1).numpy(), np.arange(200) % 50 == 49
    np.savez(tmp_path / "demos.npz", observations=observations.numpy(), actions=actions, timeouts=timeouts)
    with serve_dashboard(workspace.store.root, "--no-demo", "--folder", str(directory)) as url:
        page.goto(url + "agents")
        expect(page.locator("#record-submit")).to_be_visible()
        expect(page.locator("#attach-submit")).to_be_hidden()
        workspace.import_(tmp_path / "demos.npz")
        page.fill("#attach-source", str(tmp_path / "demos.npz"))
        page.click("#attach-submit")
        expect(page.locator("#attach-error")).to_contain_text("Pages may read only from")
        page.fill("#attach-source", "policy.pth")
        page.click("#attach-submit")
        job = page.locator(".job", has_text="Attach allowed/policy.pth")
        expect(job).to_contain_text("at 100% of 200 steps", timeout=200_000)
        expect(job).to_contain_text("chose relu")
        job.get_by_text("Open").click()
        wait_for_render(page)
        expect(page.locator(".agent-card", has_text="policy")).to_contain_text("matches 100% of actions")
