"""Strata's flags and configuration files."""

import json
import re

import pytest
from conftest import ROOT
from talking import ask


@pytest.fixture
def plan(cli, tiny_model):
    def run(*flags, status=0):
        return cli.run("plan", tiny_model(), "--json", "--device", "cpu", *flags, status=status)

    return run


def documented(heading):
    """The examples in the first column of that section's table."""
    section = (ROOT / "docs/strata.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (.*?) \|", section, re.MULTILINE)
    examples = [flag.split() for cell in cells for flag in re.findall("`(.*?)`", cell)]
    assert examples
    return examples


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("--context 128 --batch 3", "--max-context 128 --parallel 3"),
        ("--pool-workers 6", "--threads 7"),
        ("--spec 0", "--spec 1"),
        ("--prefill auto:128", "--prefill 128"),
        ("--prefill auto --kv fp16 --vision off --gpus 0 --layer-split auto", ""),
    ],
)
def test_a_synonym_gives_the_same_plan_without_a_word(plan, theirs, ours):
    keys = ("context", "parallel", "weight_bytes", "working_bytes")
    results = [plan(*flags.split()) for flags in (theirs, ours)]
    first, second = ([json.loads(result.stdout)[key] for key in keys] for result in results)
    assert first == second
    assert results[0].stderr == ""


@pytest.mark.parametrize(
    ("heading", "status", "start"),
    [("Not needed", 0, "No need for"), ("Not followed", 0, "warning:"), ("Refused", 2, "error:")],
)
def test_no_flag_is_passed_over_in_silence(plan, heading, status, start):
    for flag in documented(heading):
        (line,) = plan(*flag, status=status).stderr.splitlines()
        assert line.startswith(start)
        assert flag[0] in line


def test_an_installed_configuration_starts_the_server(cli, serve, tiny_model, tmp_path):
    model = tiny_model("qwen4exp_images")
    args = f"--pack packs/q2 --native {model.name} --mtp mtp/rt --expert-cache auto --prefill auto"
    args += " --spec 4 --spec-min-p 0.5 --vision --max-context 192 --kv int8 --new-trick -1"
    config = {
        "exe": "strata",
        "args": args.split(),
        "cwd": str(model.parent),
        "model_name": "données",
        "api_key": "one,two",
        "port": 1,
        "gpu": [0],
        "parallel": 2,
        "lazy_load": True,
        "env": {},
        "max_tokens": 9,
        "sampling": {"temperature": 0.6},
        "vision": {"mmproj": "mmproj.gguf"},
    }
    path = tmp_path / "strata-q2_0.json"
    path.write_text(json.dumps(config, indent=2), encoding="utf-8-sig", newline="\r\n")

    url = serve("--config", path, "--context", 128, "--device", "cpu")
    assert ask(url, "/props").status == 401
    properties = ask(url, "/props", headers={"x-api-key": "two"}).json
    assert (properties["model_alias"], properties["total_slots"]) == ("données", 2)
    assert properties["default_generation_settings"]["n_ctx"] == 128
    assert properties["is_sleeping"] and properties["modalities"]["vision"]

    notes = cli.run("plan", "--config", path, "--device", "cpu").stderr
    for name in "--pack mtp/rt --new-trick sampling max_tokens".split():
        assert name in notes
    assert "env" not in notes.replace(str(tmp_path), "")

    path.write_text(json.dumps(config | {"gpu": [0, 1]}))
    assert "one card" in cli.fails("plan", "--config", path, status=2)
    path.write_text(json.dumps({"args": ["generate"]}))
    assert "expected a flag" in cli.fails("plan", "--config", path)
    path.write_text(json.dumps({"args": ["--pack", "."]}))
    assert "holds no .gguf model" in cli.fails("serve", "--config", path, "--port", 0)
