"""The set-up in docs/cluster.md, run on loopback, records episodes and refuses a client without the key."""

import os
import re
import shlex
import shutil
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import dask
import psutil
import pytest
import yaml
from distributed import Client

from rlvisitor import VisitorError
from rlvisitor.app.runtime import dask_client
from tests.support.stored_agents import add_stump

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl command")

CLUSTER_DOCS = (Path(__file__).parents[3] / "docs" / "cluster.md").read_text(encoding="utf-8")
STARTUP_TIMEOUT_SECONDS = 180


def get_command(prefix, address=""):
    [line] = re.findall(rf"^{prefix} .*", CLUSTER_DOCS, re.M)
    return shlex.split(line.replace("head:8786", address).replace("node1", "127.0.0.1"))


def create_credentials(directory):
    """Run the page's `openssl` command in `directory`, and return the page's configuration for it."""
    directory.mkdir()
    subprocess.run(get_command("openssl"), cwd=directory, check=True, capture_output=True)
    [text] = re.findall(r"```yaml\n(.*?)```", CLUSTER_DOCS, re.S)
    (directory / "tls.yaml").write_text(text := text.replace("/home/you", directory.as_posix()))
    return yaml.safe_load(text)


def use_configuration(configuration):
    return dask.config.set(
        {"distributed.comm": dask.config.merge(dask.config.config, configuration)["distributed"]["comm"]}
    )


def kill_process_tree(process):
    for member in [*psutil.Process(process.pid).children(recursive=True), process]:
        with suppress(psutil.NoSuchProcess):
            member.kill()


@pytest.fixture(scope="module")
def tls_cluster(tmp_path_factory):
    """Yield the scheduler's address, the clients' configuration, and the processes."""
    directory = tmp_path_factory.mktemp("tls") / "cluster"
    configuration = create_credentials(directory)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = os.environ | {"DASK_CONFIG": str(directory), "DASK_TEMPORARY_DIRECTORY": str(directory)}
    with ExitStack() as stack:
        processes = []
        for prefix in ("dask scheduler", "dask worker"):
            command = [sys.executable, "-m", *get_command(prefix, address)]
            processes.append(stack.enter_context(subprocess.Popen(command, env=environment)))
            stack.callback(kill_process_tree, processes[-1])
        with (
            use_configuration(configuration),
            Client(f"tls://{address}", timeout=STARTUP_TIMEOUT_SECONDS, set_as_default=False) as client,
        ):
            client.wait_for_workers(1, STARTUP_TIMEOUT_SECONDS)
        yield address, configuration, processes


def test_client_with_the_key_records(tls_cluster, workspace):
    address, configuration, _ = tls_cluster
    scheduler = get_command("rlvisitor record", address)[-1]
    with use_configuration(configuration):
        [agent] = workspace.record(add_stump(workspace), episodes=1, max_steps=4, scheduler=scheduler)
    assert agent.steps == 4


@pytest.mark.parametrize("scheme", ["tcp", "tls"])
def test_client_without_the_key_is_refused(tls_cluster, workspace, tmp_path, monkeypatch, scheme):
    address, configuration, _ = tls_cluster
    monkeypatch.setattr(dask_client, "CONNECT_TIMEOUT_SECONDS", 2)
    other_configuration = create_credentials(tmp_path / "other") if scheme == "tls" else {}
    if other_configuration:
        # It trusts the scheduler, so only the scheduler's check of its certificate can refuse it.
        ca_file = configuration["distributed"]["comm"]["tls"]["ca-file"]
        other_configuration["distributed"]["comm"]["tls"]["ca-file"] = ca_file
    with use_configuration(other_configuration), pytest.raises(VisitorError, match="Cannot reach"):
        workspace.record(add_stump(workspace), episodes=1, scheduler=f"{scheme}://{address}")


def test_every_port_needs_a_certificate_or_serves_nothing(tls_cluster):
    roots = [psutil.Process(process.pid) for process in tls_cluster[2]]
    listeners = [
        connection.laddr
        for root in roots
        for process in (root, *root.children(recursive=True))
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    ]
    assert {listener.ip for listener in listeners} == {"127.0.0.1"}
    context = ssl.create_default_context(cafile=tls_cluster[1]["distributed"]["comm"]["tls"]["ca-file"])
    context.check_hostname = False
    tls_port_count = 0
    for listener in listeners:
        with socket.create_connection(listener, timeout=60) as connection:
            connection.sendall(b"GET /health HTTP/1.0\r\n\r\n")
            with suppress(ConnectionResetError):
                if (reply := connection.recv(100)).startswith(b"HTTP"):
                    assert b" 404 " in reply
                    continue
        tls_port_count += 1
        with (
            socket.create_connection(listener, timeout=60) as connection,
            context.wrap_socket(connection) as stream,
            suppress(ssl.SSLError, ConnectionResetError),
        ):
            # Dask sends its handshake to a client that it accepts.
            assert stream.recv(1) == b""
    # The scheduler, the nanny and the worker.
    assert tls_port_count == 3
