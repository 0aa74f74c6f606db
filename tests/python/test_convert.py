"""`lode convert` on checkpoints that transformers saved. tests/hub covers it without Python."""

import subprocess
import sys
from pathlib import Path

import pytest

ORACLE = Path(__file__).resolve().parents[2] / "tools/oracle.py"


@pytest.mark.parametrize("arch", ["qwen4exp", "qwen35moe", "qwen35"])
def test_converted_model_computes_what_transformers_does(lode, tmp_path, arch):
    pytest.importorskip("transformers", minversion="5.17")
    np = pytest.importorskip("numpy")
    subprocess.run([sys.executable, ORACLE, arch, tmp_path, "--checkpoint"], check=True)
    model, out = tmp_path / "checkpoint/converted.gguf", tmp_path / "ours.f32"
    subprocess.run([lode, "convert", tmp_path / "checkpoint", "--out", model], check=True)
    command = [lode, "logits", model, "--device", "reference", "--tokens", tmp_path / "tokens.txt"]
    for options, expected in ([], "logits.f32"), (["--draft"], "mtp_logits.f32"):
        subprocess.run([*command, "--out", out, *options], check=True)
        error = np.fromfile(out, "<f4") - np.fromfile(tmp_path / expected, "<f4")
        assert np.abs(error).max() < 1e-3


def test_converted_tower_computes_what_transformers_does(cli, tmp_path):
    pytest.importorskip("transformers", minversion="5.17")
    np = pytest.importorskip("numpy")
    oracle = [sys.executable, ORACLE, "qwen35moe", tmp_path, "--checkpoint", "--images"]
    subprocess.run(oracle, check=True)
    tower, out = tmp_path / "converted.gguf", tmp_path / "ours.f32"
    cli("convert", tmp_path / "tower", "--only-mmproj", "--out", tower)
    options = ["--device", "reference", "--tokens", tmp_path / "tokens.txt", "--mmproj", tower]
    options += [f"--image={image}" for image in sorted(tmp_path.glob("*.png"))]
    cli("logits", tmp_path / "model.gguf", *options, "--out", out)
    error = np.fromfile(out, "<f4") - np.fromfile(tmp_path / "logits.f32", "<f4")
    assert np.abs(error).max() < 1e-3
