"""What ./run.sh does about a card, with scripts in place of NVIDIA's programs and of pip."""

import os
import shutil
import subprocess

import pytest
from conftest import ROOT
from terminal import Terminal

UNUSED = "that card stays unused"
STEPS = """
set -euo pipefail
source tools/setup.sh
python_environment() {
  install -D new-nvcc "$1/lib/python3.11/site-packages/nvidia/cu13/bin/nvcc"
  cp "$2" "$1/requirements.txt"
}
prepare_cards
echo "archs=$(cuda_archs)."
"""


def write_program(path, cases):
    lines = "".join(f"*{word}*) echo '{output}' ;;\n" for word, output in cases.items())
    path.write_text(f'#!/bin/sh\ncase "$*" in\n{lines}*) exit 1 ;;\nesac\n')
    path.chmod(0o755)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    (tmp_path / "tools").mkdir()
    for name in ("setup.sh", "cuda-compiler.txt"):
        shutil.copy(ROOT / "tools" / name, tmp_path / "tools")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    write_program(tmp_path / "new-nvcc", {"sm_86": ""})

    def describe(card="8.6", driver="580.95", knows="sm_75"):
        write_program(tmp_path / "nvidia-smi", {"compute_cap": card, "driver": driver})
        write_program(tmp_path / "nvcc", {knows: ""})

    return describe


def without_terminal():
    """Also shows that what is piped in is left for lode."""
    command = ["bash", "-c", STEPS + "cat"]
    return subprocess.run(command, input="y\n", capture_output=True, text=True, check=True)


def test_a_toolkit_that_knows_the_card_is_used_without_a_word(machine):
    machine(knows="sm_86")
    result = without_terminal()
    assert (result.stdout, result.stderr) == ("archs=86.\ny\n", "")


@pytest.mark.parametrize(
    ("facts", "mend"),
    [
        ({}, "at a terminal"),
        ({"card": "12.0", "knows": "sm_86"}, "NVCC_CCBIN"),
        ({"driver": "535.1"}, "from 535 to 580"),
        ({"card": "7.5"}, "needs 80 or more"),
    ],
)
def test_an_unused_card_is_never_silent(machine, facts, mend):
    machine(**facts)
    result = without_terminal()
    assert result.stdout == "archs=.\ny\n"
    assert mend in result.stderr
    assert UNUSED in result.stderr


@pytest.mark.parametrize(("answer", "archs"), [("", "86"), ("n", "")])
def test_the_answer_to_the_offer_lasts(machine, answer, archs):
    machine()
    for asked in (True, False):
        with Terminal("bash", "-c", STEPS) as terminal:
            if asked:
                terminal.answer("[Y/n]", answer + "\n")
            assert (UNUSED in terminal.expect(f"archs={archs}.")) == (not archs)


@pytest.mark.parametrize(
    ("version", "enough"), [("3.25.1", False), ("4.4.0", True), ("4.10.1", True)]
)
def test_an_old_cmake_is_named(machine, tmp_path, version, enough):
    write_program(tmp_path / "cmake", {"version": f"cmake version {version}"})
    command = ["bash", "-c", "source tools/setup.sh; check_tools"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode == 0) == enough
    assert (f"found CMake {version}" in result.stderr) != enough
