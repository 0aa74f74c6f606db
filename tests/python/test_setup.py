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
    path.write_text(f'#!/bin/sh\ncase "$*" in\n{lines}esac\n')
    path.chmod(0o755)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    (tmp_path / "tools").mkdir()
    for name in ("setup.sh", "cuda-compiler.txt"):
        shutil.copy(ROOT / "tools" / name, tmp_path / "tools")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    write_program(tmp_path / "new-nvcc", {"version": "release 13.0", "list": "compute_86"})

    def describe(card="8.6", driver="580.95", release="11.8"):
        write_program(tmp_path / "nvidia-smi", {"compute_cap": card, "driver": driver})
        write_program(tmp_path / "nvcc", {"version": f"release {release}", "list": "compute_86"})

    return describe


def without_terminal():
    """Also shows that what is piped in is left for lode."""
    command = ["bash", "-c", STEPS + "cat"]
    return subprocess.run(command, input="y\n", capture_output=True, text=True, check=True)


def test_a_toolkit_that_knows_the_card_is_used_without_a_word(machine):
    machine(release="12.4")
    result = without_terminal()
    assert (result.stdout, result.stderr) == ("archs=86.\ny\n", "")


@pytest.mark.parametrize(
    ("facts", "mend"),
    [
        ({}, "at a terminal"),
        ({"card": "12.0", "release": "12.4"}, "at a terminal"),
        ({"driver": "535.1"}, "from 535 to 580"),
        ({"card": "7.5", "release": "13.0"}, "needs 80 or more"),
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
