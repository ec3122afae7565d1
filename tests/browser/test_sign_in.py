import os
import socket

import pytest
from playwright.sync_api import expect

from tests.support.browser import COMMAND, start_server, strip_token
from tests.support.polling import wait_until


@pytest.mark.skipif(os.name != "posix", reason="needs a shell script as the browser")
def test_browser_opens_signed_in_and_bookmark_survives_restart(browser, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    arguments_file, launcher = tmp_path / "arguments", tmp_path / "launcher"
    launcher.write_text(f'#!/bin/sh\necho "$@" > {arguments_file}\n')
    launcher.chmod(0o700)
    command = [*COMMAND, "--workspace", tmp_path / "ws", "--no-demo", "--port", str(port), "--json"]
    variables = {"BROWSER": str(launcher), "RLVISITOR_CACHE": str(tmp_path / "cache")}
    with browser.new_page() as page, browser.new_page() as anonymous_page:
        with start_server(command, variables) as url:
            arguments = wait_until(lambda: arguments_file.exists() and arguments_file.read_text())
            assert url.split("/")[-2] not in arguments
            page.goto(arguments.strip(), wait_until="commit")
            expect(page.locator("nav [data-page=agents]")).to_be_visible()
            assert page.url.startswith(strip_token(url)) and "token" not in page.url
        [token_file] = (tmp_path / "cache/tokens").iterdir()
        bookmark = strip_token(url) + "agents"
        with start_server([*command, "--no-browser"], variables):
            page.goto(bookmark)
            expect(page.locator("nav [data-page=agents]")).to_be_visible()

            anonymous_page.goto(bookmark)
            expect(anonymous_page.locator("code")).to_contain_text(token_file.name)
            anonymous_page.fill("[name=token]", "a guess")
            anonymous_page.click("button")
            expect(anonymous_page.get_by_role("alert")).to_have_text("That is not the token.")
            anonymous_page.fill("[name=token]", token_file.read_text().strip())
            anonymous_page.click("button")
            expect(anonymous_page.locator("nav [data-page=agents]")).to_be_visible()
            assert anonymous_page.url.startswith(bookmark)
