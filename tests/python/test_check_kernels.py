"""The guard for machine code, on listings that a stand-in for cuobjdump prints."""

import os
import subprocess
from pathlib import Path

import pytest

TOOL = Path(__file__).parents[2] / "tools/check_kernels.py"
PRODUCT = "IMMA.16832.S8.S8 R4, R8.ROW, R12.COL, R4"
SPILL = "LDL R2, [R1+0x8]"


def check(folder, loop, before=()):
    code = [*before, *loop, f"@P0 BRA {16 * len(before):#x}", "EXIT"]
    lines = [f"  /*{16 * i:04x}*/  {text} ;" for i, text in enumerate(code)]
    (folder / "listing").write_text("\n".join(["Function : lode_Example", *lines]))
    (folder / "cuobjdump").write_text('#!/bin/sh\ncat "$2"\n')
    (folder / "cuobjdump").chmod(0o755)
    environment = os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"}
    return subprocess.run(
        [TOOL, folder / "listing"], env=environment, capture_output=True, text=True
    )


def test_spills_outside_the_loops_pass(tmp_path):
    copy = "LDGSTS.E.BYPASS.128 [R3], desc[UR4][R6.64]"
    assert check(tmp_path, ["LDS R8, [R0]", PRODUCT], before=[SPILL, copy]).returncode == 0


@pytest.mark.parametrize(
    ("extra", "fault"),
    [
        (["@P1 LDGSTS.E.BYPASS.128 [R3], desc[UR1][R6.64]"], "an illegal copy"),
        (["CALL.ABS.NOINC R14"], "a call into the driver"),
        ([SPILL], "1 spills in a loop of 1 products"),
        (["LD.E R8, desc[UR4][R6.64]"], "lost their kind of memory"),
        (["FFMA R0, R1, R2, R0"] * 200, "202 instructions in a loop"),
    ],
)
def test_each_fault_is_named(tmp_path, extra, fault):
    result = check(tmp_path, [PRODUCT, *extra])
    assert result.returncode == 1
    assert fault in result.stdout
