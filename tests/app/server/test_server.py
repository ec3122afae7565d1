import re
import urllib.error
import urllib.request
from urllib.parse import urlsplit

import psutil

from tests.support.browser import serve_dashboard, strip_token


def get_status(url, **headers):
    try:
        return urllib.request.urlopen(urllib.request.Request(url, headers=headers)).status
    except urllib.error.HTTPError as error:
        return error.code


def test_serve_binds_loopback_and_rejects_other_origins(tmp_path):
    with serve_dashboard(tmp_path / "ws", "--no-demo") as url:
        port = urlsplit(url).port
        bound_addresses = [
            connection.laddr.ip
            for child in psutil.Process().children()
            for connection in child.net_connections()
            if connection.laddr.port == port
        ]
        assert bound_addresses == ["127.0.0.1"]
        assert get_status(url + "explore") == get_status(url, Host=f"localhost:{port}") == 200
        assert (
            get_status(strip_token(url))
            == get_status(strip_token(url), Host=f"rebound.example:{port}")
            == 401
        )
        assert get_status(url, Origin="http://other.example") == 403
        page = urllib.request.urlopen(url).read().decode()
        assert all(link.startswith("/") for link in re.findall(r'(?:src|href)="([^"]+)"', page))
    assert not (tmp_path / "ws").exists()
