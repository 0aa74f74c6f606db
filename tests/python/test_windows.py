"""The zip that packaging/windows.sh makes, unpacked far from the checkout and run under Wine."""

import json
import random
import re
import shlex
import shutil
import signal
import statistics
import subprocess
import termios
import time
import tomllib
import zipfile
from array import array
from collections.abc import Iterator
from pathlib import Path

import pytest
from conftest import ROOT, free_port, running_server, wait_until_healthy
from mock_hub import REPOSITORY, Hub, running_hub
from talking import GREETER, HELLO, SLOW, SLOWLY, ask, chat, write_parrot
from terminal import Cli, Terminal

BUILD = ROOT / "build-windows"
ZIP = max(BUILD.glob("lode-*-windows-x64.zip"), key=lambda zip: zip.stat().st_mtime, default=None)
pytestmark = [
    pytest.mark.skipif(not ZIP, reason="needs the zip that packaging/windows.sh makes"),
    pytest.mark.skipif(not shutil.which("wine"), reason="needs wine"),
]

FOREIGN = "мои 模型 🙂"
SMALL = ["--threads", "2", "--max-context", "4096"]
NAME = f"{REPOSITORY}:Q4_0"
# "api" starts the names of the Universal C Runtime.
WINDOWS_OWN = set("advapi32 api bcrypt crypt32 kernel32 mswsock setupapi ws2_32".split())
LINKED_IN = "boost curl giflib jpeg libpng libwebp mingw pcre2 utf8proc zlib".split()


def dos(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


def floats(path: Path) -> list[float]:
    return array("f", path.read_bytes()).tolist()


def is_private(path: Path) -> bool:
    """Wine keeps a file's access list as its mode, in which the group stands for the user too."""
    return path.stat().st_mode & 0o007 == 0


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("zip") / FOREIGN
    with zipfile.ZipFile(ZIP) as archive:
        archive.extractall(folder)
    return folder / ZIP.stem


@pytest.fixture(scope="module")
def profile(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    """Starts a Windows of the tests' own, and is its %USERPROFILE%."""
    prefix = tmp_path_factory.mktemp("wine")
    quiet = dict(stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WINEPREFIX", str(prefix))
        patch.setenv("WINEDEBUG", "-all")
        patch.setenv("WINEDLLOVERRIDES", "mscoree,mshtml,winemenubuilder.exe=")
        patch.setenv("LC_ALL", "C.UTF-8")
        for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"):
            patch.delenv(name, raising=False)
        for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "DISPLAY", "HF_HOME", "HF_HUB_CACHE"):
            patch.delenv(name, raising=False)
        subprocess.run(["wineserver", "--persistent"], check=True, **quiet)
        try:
            subprocess.run(["wine", "wineboot", "--init"], check=True, **quiet)
            yield next(p for p in (prefix / "drive_c/users").iterdir() if p.name != "Public")
        finally:
            subprocess.run(["wineserver", "--kill"], check=True)
            subprocess.run(["wineserver", "--wait"], check=True)
            shutil.rmtree(prefix)


@pytest.fixture(scope="module")
def exe(unpacked: Path, profile: Path) -> Path:
    """A script that becomes lode.exe."""
    script = unpacked.parent / "lode"
    script.write_text(f'#!/bin/sh\nexec wine {shlex.quote(str(unpacked / "lode.exe"))} "$@"\n')
    script.chmod(0o755)
    return script


@pytest.fixture
def windows(exe: Path) -> Cli:
    return Cli(exe)


@pytest.fixture(autouse=True)
def own_folder(profile: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """Lode's folder, which every test starts without."""
    monkeypatch.chdir(tmp_path)
    folder = profile / "AppData/Local/lode"
    shutil.rmtree(folder, ignore_errors=True)
    return folder


@pytest.fixture(scope="module")
def parrot(tmp_path_factory: pytest.TempPathFactory) -> str:
    path = write_parrot(tmp_path_factory, GREETER)
    return dos(path.rename(path.with_name(f"{FOREIGN}.gguf")))


@pytest.fixture
def hub(monkeypatch: pytest.MonkeyPatch) -> Iterator[Hub]:
    with running_hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        yield hub


def test_the_zip_has_one_program_and_its_licences(unpacked: Path) -> None:
    assert sorted(path.name for path in unpacked.iterdir()) == ["docs", "lode.exe"]
    headers = subprocess.check_output(["objdump", "-p", unpacked / "lode.exe"], text=True)
    assert {"kernel32"} <= set(re.findall(r"dll name: (\w+)", headers.lower())) <= WINDOWS_OWN
    licences = list((unpacked / "docs/licences").iterdir())
    for library in LINKED_IN:
        notices = [file.read_text() for file in licences if library in file.name]
        assert notices and all("copyright" in text.lower() for text in notices), library


def test_the_program_holds_every_gpu_module(unpacked: Path) -> None:
    if "LODE_CUDA_ARCHS:STRING=\n" in (BUILD / "CMakeCache.txt").read_text():
        pytest.skip("the zip was built without GPU kernels")
    program = (unpacked / "lode.exe").read_bytes()
    sources = list((ROOT / "src/gpu/kernels").glob("*.cu"))
    assert sources
    for source in sources:
        assert (BUILD / f"src/gpu/{source.stem}.fatbin").read_bytes() in program, source.name


@pytest.mark.parametrize("name", ["qwen4exp", "qwen35moe", "llama"])
@pytest.mark.parametrize("way", ["reference", "cpu", "cpu --window 3"])
def test_logits_match_transformers(windows: Cli, tiny_model, name: str, way: str) -> None:
    oracle = ROOT / "tests/data/oracle" / name
    files = "--tokens", dos(oracle / "tokens.txt"), "--out", "out.f32"
    windows("logits", dos(tiny_model(name)), *files, "--threads", 2, "--device", *way.split())
    pairs = zip(floats(Path("out.f32")), floats(oracle / "logits.f32"), strict=True)
    errors = [abs(found - expected) for found, expected in pairs]
    assert sum(errors) < float("inf")
    width = len(errors) // len((oracle / "tokens.txt").read_text().split())
    rows = [max(errors[at : at + width]) for at in range(0, len(errors), width)]
    if way == "reference":
        assert max(rows) <= 1e-3
    else:
        assert statistics.median(rows) <= 0.15
        assert statistics.quantiles(rows, n=10)[-1] <= 0.2


def test_run_answers(windows: Cli, parrot: str) -> None:
    assert windows("run", parrot, "/help", *SMALL) == "Hello there!\n"


def test_arguments_and_streams_keep_their_bytes(
    exe: Path, windows: Cli, lode: Path, tiny_model
) -> None:
    def ids(program: Path, model: Path | str) -> bytes:
        text = f"one\r\n\x1a{FOREIGN}\n".encode()
        return subprocess.check_output([program, "tokenize", model], input=text)

    assert ids(exe, dos(tiny_model())) == ids(lode, tiny_model())
    Path("matched.txt").touch()
    for word in (FOREIGN, "*.txt"):
        assert f"'{word}'" in windows.fails("inspect", word)


def test_a_configuration_from_notepad(windows: Cli, parrot: str) -> None:
    text = json.dumps({"model": parrot, "max_context": 192}, indent=2, ensure_ascii=False)
    Path(f"{FOREIGN}.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert json.loads(windows("plan", "--json", "--config", f"{FOREIGN}.json"))["context"] == 192


def test_the_server_streams_checks_the_key_and_keeps_its_port(
    exe: Path, windows: Cli, parrot: str
) -> None:
    with running_server(exe, [parrot, *SMALL, "--api-key", "secret"]) as url:
        request = "/v1/chat/completions", {"messages": HELLO, "stream": True}
        events = ask(url, *request, {"x-api-key": "secret"}).events
        pieces = [event["choices"][0]["delta"].get("content") or "" for event in events]
        assert "".join(pieces) == "Hello there!" not in pieces
        assert ask(url, *request, {"x-api-key": "secreT"}).status == 401
        assert ask(url, "/").text == (ROOT / "web/index.html").read_text()
        port = url.rsplit(":", 1)[1]
        assert "another --port" in windows.fails("serve", parrot, *SMALL, "--port", port)


def test_conversations_survive_ctrl_c_and_stay_private(
    exe: Path, parrot: str, own_folder: Path
) -> None:
    messages = [{"role": "system", "content": "A secret. " * 40}, *HELLO]
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [exe, "serve", parrot, *SMALL, "--port", str(port), "--slot-save-path", FOREIGN]
    with subprocess.Popen(command) as process:
        try:
            wait_until_healthy(process, url)
            reply = chat(url, messages=messages).json
            save = "/slots/0?action=save", {"filename": "chat"}
            for _ in range(2):
                assert ask(url, *save, {"Content-Type": "application/json"}).status == 200
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=60) == 0
        finally:
            process.kill()
    [slot] = Path(FOREIGN).iterdir()
    assert is_private(slot)
    assert is_private(own_folder / "conversations")

    messages += [reply["choices"][0]["message"], *HELLO]
    with running_server(exe, SMALL) as url:  # which also has to remember the model
        timings = chat(url, messages=messages).json["timings"]
    assert timings["cache_n"] == reply["usage"]["total_tokens"]


def test_pull_resumes_keeps_others_out_and_rm_leaves_nothing(
    exe: Path, windows: Cli, hub: Hub, own_folder: Path
) -> None:
    weights = random.Random(1).randbytes(3 << 20)
    hub.publish({f"{FOREIGN}-Q4_0.gguf": weights})
    hub.stall_after = 2 << 20
    with subprocess.Popen([exe, "pull", NAME]) as first:
        try:
            parts = "models/*/*.gguf.part"
            while not any(weights[: 1 << 20] in p.read_bytes() for p in own_folder.glob(parts)):
                assert first.poll() is None
                time.sleep(0.02)
            assert "another lode" in windows.fails("pull", NAME)
        finally:
            first.kill()
    hub.stall_after = None
    assert windows("pull", NAME).endswith(f"\\{FOREIGN}-Q4_0.gguf\n")
    assert not hub.ranges[-1].startswith("bytes=0-")
    assert [path.read_bytes() for path in own_folder.glob("models/*/[!.]*")] == [weights]
    assert f"{NAME} " in windows("list")
    windows("rm", NAME)
    assert not any((own_folder / "models").iterdir())


def test_pull_refuses_a_wrong_hash(
    windows: Cli, hub: Hub, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("XDG_DATA_HOME", dos(tmp_path / FOREIGN))
    hub.publish({"m-Q4_0.gguf": b"right"})
    hub.files["m-Q4_0.gguf"] = b"wrong"
    assert "expected the SHA-256" in windows.fails("pull", NAME)
    assert not any((tmp_path / FOREIGN / "lode/models").iterdir())


def test_connect_writes_where_the_clients_look(
    exe: Path, windows: Cli, parrot: str, profile: Path
) -> None:
    codex = profile / ".codex/config.toml"
    codex.parent.mkdir()
    codex.write_bytes(before := b'\xef\xbb\xbfmodel = "gpt" # mine\r\n')
    with running_server(exe, [parrot, *SMALL]) as url:
        for app in ("codex", "claude-code", "zed"):
            windows("connect", app, "--write", "--check", "--port", url.rsplit(":", 1)[1])
    assert tomllib.loads(codex.read_text("utf-8-sig"))["model_context_window"] == 4096
    assert b'"lode" # mine\r\n' in codex.read_bytes()
    assert codex.with_suffix(".toml.before-lode").read_bytes() == before
    for file in (profile / ".claude/settings.json", profile / "AppData/Roaming/Zed/settings.json"):
        assert url in file.read_text()
        assert is_private(file)


def test_the_doctor_looks_for_the_driver_and_tests_the_kernels(
    windows: Cli, tiny_model, profile: Path
) -> None:
    # The program is taken from the PATH, and not from the current folder.
    Path("nvidia-smi.bat").write_text("@echo 1, 1, 1, 1, 1, 1, Stray\r\n")
    smi = profile.parents[1] / "windows/nvidia-smi.bat"
    smi.write_text("@echo 8192, 10, 3, 4, 16, 580.1, Card\r\n")
    report = windows("doctor", dos(tiny_model()))
    assert "Card, driver 580.1; 10.0 MiB of 8.0 GiB in use; PCIe 3 x4" in report
    assert "nvcuda.dll was not found" in report
    assert "Self-test  passed" in report


def test_bad_paths_say_what_is_wrong(windows: Cli, parrot: str) -> None:
    def failure(tokens: str, out: str) -> str:
        return windows.fails("logits", parrot, "--tokens", tokens, "--out", out)

    Path("ids").write_text("1 2")
    Path("folder").mkdir()
    assert "cannot open absent: File not found" in failure("absent", "out")
    assert "found a folder" in failure("ids", "folder")
    assert "cannot write Q:\\out" in failure("ids", "Q:\\out")
    assert "cannot write nul" in failure("ids", "nul")


def test_ctrl_c_stops_the_answer_and_not_the_chat(
    exe: Path, tmp_path_factory: pytest.TempPathFactory
) -> None:
    model = dos(write_parrot(tmp_path_factory, SLOW))
    with Terminal(exe, "run", model, *SLOWLY) as terminal:
        # Wine takes the keyboard over only at the first read, which follows the prompt.
        while termios.tcgetattr(terminal.keyboard)[3] & termios.ICANON:
            assert terminal.process.poll() is None
            time.sleep(0.05)
        terminal.answer(">", "Привет\r")
        terminal.answer("onward", "\x03")
        terminal.expect("interrupted")
        terminal.answer(">", "\x04")
        assert terminal.status() == 0
