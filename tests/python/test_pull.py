"""`pull`, `list` and `rm`, and the download that a model's name starts, against a loopback hub."""

import os
import random
import subprocess
import time
from pathlib import Path

import pytest
from conftest import free_port
from mock_hub import REPOSITORY, REVISION, entry, running_hub
from terminal import Terminal

NAME = f"{REPOSITORY}:Q4_0"
WEIGHTS = random.Random(1).randbytes(3 << 20)


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "my données"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "my données/lode/models"


@pytest.fixture
def hub(store, monkeypatch):
    with running_hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url + "/")
        hub.publish({"m-Q4_0.gguf": WEIGHTS})
        yield hub


def files_in(folder):
    return sorted(path.name for path in folder.rglob("[!.]*") if path.is_file())


def test_takes_the_shards_draft_layer_and_tower_of_one_quantisation(cli, hub, store):
    shards = [f"Q4_0/модель 1-Q4_0-0000{i}-of-00002.gguf" for i in (1, 2)]
    others = ["m-UD-Q4_0.gguf", "m-IQ4_0.gguf", "m.mmproj-Q4_0.gguf", "README"]
    others += ["MTP/mtp-large.gguf", "MTP/mtp-s.gguf", "mmproj-Q4_0.gguf", "mmproj-s.gguf"]
    hub.publish({path: path.encode() for path in [*others, *shards]})
    path = Path(cli("pull", NAME).strip())
    assert path.read_text() == shards[0]
    assert files_in(store) == [
        "mmproj-s.gguf",
        "mtp-s.gguf",
        *(Path(shard).name for shard in shards),
    ]
    assert f"{NAME} " in cli("list")

    hub.requests.clear()
    assert cli("pull", NAME.lower()).strip() == str(path)
    assert not hub.requests


def test_a_name_is_downloaded_and_run(cli, hub, tiny_model):
    hub.publish({"m-Q4_0.gguf": tiny_model().read_bytes()})
    assert cli("run", NAME, "Hi", "--raw", "-n", 1, "--print-ids", "--device", "cpu").strip()


def test_a_large_download_needs_a_yes(cli, lode, hub, store):
    hub.entries[0]["size"] = 2_000_000_001
    assert f"lode pull {NAME}" in cli.fails("inspect", NAME)
    with Terminal(lode, "inspect", NAME) as terminal:
        terminal.answer("(1.9 GiB)", "\n")
        assert terminal.status() == 1
    assert not hub.ranges
    with Terminal(lode, "inspect", NAME) as terminal:
        terminal.answer("[y/N]", "y\n")
        terminal.status()
    assert hub.ranges


def test_resumes_after_a_kill_and_keeps_others_out_meanwhile(cli, lode, hub, store):
    hub.stall_after = 2 << 20
    with subprocess.Popen([lode, "pull", NAME]) as first:
        try:
            while not any(WEIGHTS[: 1 << 20] in p.read_bytes() for p in store.glob("*/m-*.part")):
                assert first.poll() is None
                time.sleep(0.02)
            assert "another lode" in cli.fails("pull", NAME)
            assert "another lode" in cli.fails("rm", NAME)
        finally:
            first.kill()
    assert files_in(store) == ["m-Q4_0.gguf.part"]
    assert "partly" in cli("list")

    hub.stall_after = None
    assert Path(cli("pull", NAME).strip()).read_bytes() == WEIGHTS
    assert not hub.ranges[-1].startswith("bytes=0-")


def test_a_large_file_comes_over_several_connections(lode, hub):
    hub.publish({"m-Q4_0.gguf": bytes(129 << 20)})
    hub.stall_after = 1
    with subprocess.Popen([lode, "pull", NAME]) as pull:
        while len(hub.ranges) < 3 and pull.poll() is None:
            time.sleep(0.02)
        pull.kill()
    assert len(set(hub.ranges)) == 3


@pytest.mark.parametrize("header", [{"Retry_After": 2}, {"RateLimit": '"api";r=0;t=2'}])
def test_waits_as_long_as_the_hub_asks(lode, hub, header):
    hub.refusals = [(429, header)]
    with Terminal(lode, "pull", NAME) as terminal:
        terminal.expect("trying again in 2 s")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"size": 1 << 43}, "set XDG_DATA_HOME to a folder on a larger disk"),
        ({"lfs": {"oid": "0" * 64}}, "expected the SHA-256"),
        ({"lfs": {"oid": "../" * 21 + "x"}}, "no SHA-256"),
        ({"path": "../m-Q4_0.gguf"}, "no plain file name"),
        ({"path": "..\\m-Q4_0.gguf"}, "no plain file name"),
        ({"path": "m-Q4_0-00001-of-00002.gguf"}, "lacks shards"),
        ({"path": "m-Q8_0.gguf"}, "one of these:\n  m-Q8_0"),
        ({"path": "model.safetensors"}, "lode convert"),
        ({"path": 7}, "check HF_ENDPOINT"),
    ],
)
def test_a_bad_listing_leaves_nothing(cli, hub, tmp_path, change, message):
    hub.entries[0] |= change
    assert message in cli.fails("pull", NAME)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_each_wrong_name_gets_its_mend(cli, hub, monkeypatch):
    assert "set HF_TOKEN" in cli.fails("pull", "owner/gated:Q4_0")
    assert "Did you mean smollm2-135m?" in cli.fails("pull", "smolm2-135m")
    for name in ("owner/repo", "../repo:Q4_0", "owner/repo:../x", ""):
        assert "owner/repo:quant" in cli.fails("pull", name)
    hub.refusals = [(429, {"Retry_After": 3600})]
    assert "pause of 3600 s" in cli.fails("pull", NAME)
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    assert "Check the connection" in cli.fails("pull", NAME)


def test_uses_the_token_and_the_proxy(cli, hub, monkeypatch):
    endpoint = f"http://127.0.0.1:{free_port()}"
    monkeypatch.setenv("HF_ENDPOINT", endpoint)
    monkeypatch.setenv("HF_TOKEN", "secret\r\n")
    monkeypatch.setenv("http_proxy", hub.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    cli("pull", NAME)
    assert {headers["Authorization"] for _, headers in hub.requests} == {"Bearer secret"}
    assert all(path.startswith(endpoint) for path, _ in hub.requests)


@pytest.mark.parametrize("cached", [WEIGHTS, WEIGHTS[::-1]], ids=["intact", "damaged"])
def test_takes_an_intact_file_from_the_hubs_cache(cli, hub, cached):
    folder = Path(os.environ["HF_HUB_CACHE"]) / "models--owner--repo/blobs"
    folder.mkdir(parents=True)
    blob = folder / entry("", WEIGHTS)["lfs"]["oid"]
    blob.write_bytes(cached)
    assert Path(cli("pull", NAME).strip()).read_bytes() == WEIGHTS
    assert bool(hub.ranges) == (cached != WEIGHTS)
    cli("rm", NAME)
    assert blob.read_bytes() == cached


def test_models_share_a_file_and_outlive_each_other(cli, hub):
    hub.publish({"m-Q4_0.gguf": WEIGHTS, "m-Q8_0.gguf": WEIGHTS})
    cli("pull", NAME)
    second = Path(cli("pull", f"{REPOSITORY}:Q8_0").strip())
    assert [path for path, _ in hub.requests if "resolve" in path] == [
        f"/{REPOSITORY}/resolve/{REVISION}/m-Q4_0.gguf"
    ]
    cli("rm", NAME)
    assert second.read_bytes() == WEIGHTS


def test_never_deletes_or_replaces_a_file_of_the_users(cli, hub, store):
    path = Path(cli("pull", NAME).strip())
    own = path.with_name("own.gguf")
    own.write_text("mine")
    for name in (own, own.parent, "..", "smollm2-135m"):
        assert "deletes no other" in cli.fails("rm", name)
    cli("rm", NAME)
    assert list(path.parent.iterdir()) == [own]

    own.rename(path)
    assert "in the way" in cli.fails("pull", NAME)
    assert path.read_text() == "mine"
