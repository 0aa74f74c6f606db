"""`lode connect`: Python's own parsers read what it writes."""

import json
import random
import re
import tomllib

import pytest
from conftest import free_port
from talking import GREETER

FILES = {
    "claude-code": ".claude/settings.json",
    "codex": ".codex/config.toml",
    "opencode": ".config/opencode/opencode.json",
    "zed": ".config/zed/settings.json",
}
APPS = [*FILES, "cline", "open-webui"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "José M"))
    for name in ("XDG_CONFIG_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "José M"


@pytest.fixture
def at(greeter):
    return ["--port", greeter.rsplit(":", 1)[1]]


def put(home, app, text):
    path = home / FILES[app]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def keeps(before, after):
    """Whether `after` is `before` with insertions alone."""
    rest = iter(after)
    return all(letter in rest for letter in before)


@pytest.mark.parametrize("app", APPS)
def test_prints_writes_and_checks_the_same_settings(cli, home, greeter, at, app):
    printed = cli("connect", app, *at)
    assert greeter in printed
    assert "4096" in printed or app == "open-webui"
    if app not in FILES:
        assert cli("connect", app, "--write", *at) == printed
    else:
        assert f"lode connect {app} --write" in cli.fails("connect", app, "--check", *at)
        assert not home.exists()
        cli("connect", app, "--write", *at)
        assert (home / FILES[app]).read_text() == printed
        (tomllib.loads if app == "codex" else json.loads)(printed)
    assert "answers" in cli("connect", app, "--check", *at)


def test_clients_learn_whether_the_server_reads_images(cli, start, tower, at):
    seeing = ["--port", start(GREETER, *tower).rsplit(":", 1)[1]]
    for where, images in (at, False), (seeing, True):
        model = json.loads(cli("connect", "opencode", *where))["provider"]["lode"]["models"]["lode"]
        assert model["attachment"] is images
        assert model["modalities"]["input"] == ["text", "image"][: 1 + images]
        provider = json.loads(cli("connect", "zed", *where))["language_models"]["openai_compatible"]
        assert provider["lode"]["available_models"][0]["capabilities"]["images"] is images
        assert cli("connect", "cline", *where).split()[-1] == ("on" if images else "off")


def test_without_a_server_it_prints_the_defaults(cli):
    nowhere = ["--port", free_port()]
    result = cli.run("connect", "codex", *nowhere)
    assert tomllib.loads(result.stdout)["model_context_window"] == 32768
    assert "no server answers" in result.stderr
    assert "start `lode serve`" in cli.fails("connect", "codex", "--check", *nowhere)
    assert "claude-code|codex" in cli.fails("connect", "vim", status=2)
    assert "--port" in cli.fails("connect", "zed", "--host", "127.0.0.1:1", status=2)


def test_a_key_is_referred_to_or_else_kept_private(cli, start, home):
    at = ["--port", start(GREETER, "--api-key", 'se"cret').rsplit(":", 1)[1]]
    assert "wants a key" in cli.fails("connect", "codex", *at)
    for app in FILES:
        path = put(home, app, "")
        path.chmod(0o644)
        cli("connect", app, "--write", "--check", "--api-key", 'se"cret', *at)
        assert ("cret" in path.read_text()) == (app == "claude-code")
        assert path.stat().st_mode & 0o777 == (0o600 if app == "claude-code" else 0o644)
    assert (
        json.loads((home / FILES["claude-code"]).read_text())["env"]["ANTHROPIC_AUTH_TOKEN"]
        == 'se"cret'
    )


def test_keeps_a_link_and_every_backup(cli, home, at):
    link = put(home, "codex", 'model = "gpt"  # mine\n')
    target = link.rename(home / "dotfiles.toml")
    link.symlink_to(target)
    for where in (["--port", free_port()], at, at):
        cli("connect", "codex", "--write", *where)
    assert link.is_symlink()
    assert target.read_text().startswith('model = "lode"  # mine\n')
    first, second = sorted(link.parent.glob("*.before-lode*"))
    assert first.read_text() == 'model = "gpt"  # mine\n'
    assert "32768" in second.read_text()


ROOT_LINES = [
    "# model = 'old'",
    'notify = [\n  "a]", # ]\n  ["[b]"],\n]',
    'text = """\nmodel = "x"\n[model_providers.lode]\\"""\n""""',
    "path = 'C:\\'",
    "raw = '''\n[a]'''",
    'tui . "a.b" = { model = "x" }',
    "",
]
TABLES = [
    '[profiles.fast]\nmodel = "mini"',
    '[model_providers."lode"] # mine\nrequest_max_retries = 2',
    "[model_providers.lode.http_headers]\nA = 'b'",
    "[[hooks]]\nwhen = 1979-05-27 07:32:00Z",
]


def merged(old, new):
    both = {k: merged(old[k], v) for k, v in new.items() if isinstance(old.get(k), dict)}
    return old | new | both


def saved(chance, text):
    """As some editor would save it."""
    return chance.choice(["", "\ufeff"]) + text.replace("\n", chance.choice(["\n", "\r\n"]))


@pytest.mark.parametrize("seed", range(25))
def test_any_toml_gains_the_settings_and_loses_nothing(cli, home, at, seed):
    chance = random.Random(seed)
    parts = [chance.sample(lines, chance.randrange(5)) for lines in (ROOT_LINES, TABLES)]
    text = "\n".join(parts[0] + parts[1]) + chance.choice(["", "\n"])
    path = put(home, "codex", before := saved(chance, text))
    cli("connect", "codex", "--write", "--check", *at)
    after = path.read_bytes().decode()
    assert keeps(before, after)
    assert "\r" not in before or "\n" not in after.replace("\r\n", "")
    wanted = merged(tomllib.loads(text), tomllib.loads(cli("connect", "codex", *at)))
    assert tomllib.loads(after.removeprefix("\ufeff")) == wanted


GAPS = ["", " ", "\n\t", '/* "}, */', "// it's {\n"]


def commented(chance, value):
    """A value as JSON with comments and trailing commas."""
    gap = chance.choice(GAPS)
    if not isinstance(value, dict):
        return gap + json.dumps(value) + chance.choice(GAPS)
    members = [f"{commented(chance, key)}:{commented(chance, item)}" for key, item in value.items()]
    trailing = chance.choice(["", ",/*trailing*/"]) if members else ""
    return f"{gap}{{{','.join(members)}{trailing}{chance.choice(GAPS)}}}{chance.choice(GAPS)}"


@pytest.mark.parametrize("seed", range(25))
def test_any_json_gains_the_settings_and_loses_nothing(cli, home, at, seed):
    chance = random.Random(seed)
    members = {
        "url": 'http://a/*b*/"\\',
        "list": [1.5, {"agent": None}, "],"],
        "agent": chance.choice([{}, {"dock": "left", "default_model": {"effort": True}}]),
        "language_models": {"openai_compatible": {"other": {"api_url": "x"}}},
    }
    value = dict(chance.sample(sorted(members.items()), chance.randrange(5)))
    path = put(home, "zed", before := saved(chance, commented(chance, value)))
    cli("connect", "zed", "--write", "--check", *at)
    after = path.read_bytes().decode()
    assert keeps(before, after)

    plain = after.removeprefix("\ufeff").replace("\r", "").replace("/*trailing*/", "")
    for comment in GAPS[3:]:
        plain = plain.replace(comment, "")
    plain = re.sub(r",\s*}", "}", plain)
    assert json.loads(plain) == merged(value, json.loads(cli("connect", "zed", *at)))


@pytest.mark.parametrize(
    ("app", "text"),
    [
        ("codex", 'model_providers = { other = { name = "x" } }'),
        ("codex", "model_providers.lode.request_max_retries = 2"),
        ("codex", "[model]\nname = 1"),
        ("codex", 'model = "open\nnext = "'),
        ("codex", "list = [1,"),
        ("codex", "just words"),
        ("codex", "# mine\rmodel = 'x'\r"),
        ("zed", '{"agent": []}'),
        ("zed", '{"a": 1 "b": 2}'),
        ("zed", "{} /*"),
        ("claude-code", "[" * 1000),
    ],
)
def test_a_file_that_cannot_be_changed_safely_is_left_alone(cli, home, at, app, text):
    path = put(home, app, text)
    result = cli.run("connect", app, "--write", *at, status=1)
    assert result.stdout == cli("connect", app, *at)
    assert "is unchanged" in result.stderr
    assert path.read_bytes() == text.encode()
    assert list(path.parent.iterdir()) == [path]
