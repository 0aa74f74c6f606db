"""What `plan` and `doctor` say, and which model `serve` takes by itself."""

import json
import os
import subprocess

from mock_hub import running_hub
from talking import ask

CPU = ["--device", "cpu"]


def test_the_plan_is_what_the_server_does(cli, serve, tiny_model):
    plan = json.loads(cli("plan", tiny_model(), "--json", *CPU))
    properties = ask(serve(tiny_model(), *CPU), "/props").json
    assert plan["context"] == properties["default_generation_settings"]["n_ctx"]
    assert plan["parallel"] == properties["total_slots"]
    assert plan["ram_bytes"] == plan["weight_bytes"] + plan["working_bytes"] + plan["cache_bytes"]
    assert plan["vram_bytes"] == 0 < plan["disk_bytes"]
    assert not plan["estimate"]


def test_the_plan_follows_the_options(cli, tiny_model):
    text = cli("plan", tiny_model(), "--max-context", 128, "--parallel", 3, *CPU)
    assert "Context   128 tokens" in text
    assert "3 at a time, with 384 tokens in all" in text
    assert "use less" in cli.fails("plan", tiny_model(), "--max-context", "16384k", *CPU)


def test_a_model_of_the_catalogue_is_planned_without_a_download(cli, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", "none")
    plan = json.loads(cli("plan", "smollm2-135m", "--json", *CPU))
    assert plan["estimate"]
    assert plan["largest_context"] == 8192


def test_serve_takes_the_last_model_again(serve, tiny_model):
    served = ask(serve(tiny_model(), *CPU), "/v1/models").json
    assert ask(serve(*CPU), "/v1/models").json == served


def test_with_nothing_stored_and_nobody_to_ask_serve_fetches_the_starter(
    cli, monkeypatch, tmp_path
):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with running_hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        cli.fails("serve", "--port", 0)
    assert {path.split("/")[2] for path, _ in hub.requests} == {"SmolLM2-135M-Instruct"}


def test_the_doctor_tests_the_kernels_and_reads_nvidia_smi(cli, tiny_model, tmp_path, monkeypatch):
    smi = tmp_path / "nvidia-smi"
    smi.write_text(
        '#!/bin/sh\ncase "$*" in *query-gpu*) echo 8192, 10, 3, 4, 16, 580.1, Card;; esac\n'
    )
    smi.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    report = cli("doctor", tiny_model())
    assert "Card, driver 580.1; 10.0 MiB of 8.0 GiB in use; PCIe 3 x4" in report
    assert "4 of its 16 PCIe lanes" in report
    assert "Self-test  passed" in report


def test_an_old_driver_is_named_and_the_cpu_takes_over(cli, tiny_model, tmp_path, monkeypatch):
    source = "int cuDriverGetVersion(int* version) { *version = 12020; return 0; }"
    compiler = ["gcc", "-shared", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(compiler, input=source, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")
    words = ["run", tiny_model(), "Hello", "-n", 1]
    assert "the NVIDIA driver is for CUDA 12.2" in cli.fails(*words, "--device", "gpu")
    assert "Running on the CPU (the NVIDIA driver is for CUDA 12.2" in cli.run(*words).stderr
