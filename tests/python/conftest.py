"""Fixtures for tests that use the built program as its users do."""

import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path

import pytest
from talking import GREETER, caller, serve_parrot
from terminal import Cli

ROOT = Path(__file__).resolve().parents[2]
START_SECONDS = 60


def pytest_addoption(parser):
    parser.addoption("--build", type=Path, default=ROOT / "build", help="the build folder to test")
    parser.addoption("--endure", type=int, default=1, help="lengthens test_faults and test_load")


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keeps every test away from the user's own models and settings."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "HF_HUB_CACHE"):
            patch.setenv(name, str(tmp_path_factory.mktemp(name)))
        for name in ("LODE_API_KEY", "STRATA_API_KEY", "HF_TOKEN"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def lode(pytestconfig):
    """The path of the program."""
    return pytestconfig.getoption("build").resolve() / "lode"


@pytest.fixture(scope="session")
def cli(lode):
    return Cli(lode)


@pytest.fixture(scope="session")
def tiny_model(lode, tmp_path_factory):
    """`tiny_model(name)` is the path of a fixture that tests/support/oracle.hpp lists."""

    @cache
    def write(name="qwen4exp"):
        command = [lode.with_name("write_tiny_model"), name, tmp_path_factory.mktemp(name)]
        return Path(subprocess.check_output(command, text=True).strip())

    return write


def read_into_ram(model):
    for shard in model.parent.glob("*.gguf"):
        shard.read_bytes()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until_healthy(process, url):
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        try:
            urllib.request.urlopen(f"{url}/health", timeout=5).close()
            return
        except OSError:
            time.sleep(0.05)
    pytest.fail(f"the server did not become healthy; its exit status is {process.poll()}")


@contextmanager
def started_server(lode, arguments, **how):
    """Gives the process and its URL, and kills it in the end."""
    port = free_port()
    command = [lode, "serve", *map(str, arguments), "--port", str(port)]
    with subprocess.Popen(command, **how) as process:
        try:
            wait_until_healthy(process, url := f"http://127.0.0.1:{port}")
            yield process, url
        finally:
            process.kill()


@contextmanager
def running_server(lode, arguments):
    with started_server(lode, arguments) as (process, url):
        yield url
        assert process.poll() is None, "the server ended by itself"


@pytest.fixture(scope="module")
def serve(lode):
    """`serve(model, *options)` starts a server for the rest of the module, and returns its URL."""
    with ExitStack() as servers:
        yield lambda *arguments: servers.enter_context(running_server(lode, arguments))


@pytest.fixture(scope="module")
def start(serve, tmp_path_factory):
    """`start(script, *options)` is `serve` for a parrot that says this script."""
    return partial(serve_parrot, serve, tmp_path_factory)


@pytest.fixture(scope="module")
def greeter(start):
    return start(GREETER)


@pytest.fixture(scope="session")
def tower(tiny_model):
    """The options that give a parrot a vision tower."""
    return ["--mmproj", tiny_model("qwen4exp_images").with_name("mmproj.gguf")]


@pytest.fixture(scope="module")
def shell_user(start):
    return start(caller())
