#!/usr/bin/env python3
"""Disassemble GPU kernels, and fail on code that would be slow or illegal on their card.

Most cards are not at hand, so this is all that checks their machine code. It needs NVIDIA's
cuobjdump and nvdisasm on the PATH.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# The types with most work for each weight take about 50 where a window is one row.
MOST_FOR_A_PRODUCT = 130

FORBIDDEN = {
    # ptxas before 13.4 makes this of a copy with a cache policy and a uniform shared address.
    r"LDGSTS.*desc\[UR\d*[13579]\]": "an illegal copy",
    # Such as sm_120's for a bulk copy.
    r"CALL\.ABS": "a call into the driver",
}
PRODUCT = re.compile(r"[IH]MMA")
SPILL = re.compile(r"(LDL|STL)\b")
GENERIC = re.compile(r"(LD|ST)\.")


@dataclass
class Kernel:
    name: str
    code: dict[int, str]  # by address, without predicates

    def product_loops(self) -> Iterator[list[str]]:
        """The innermost loops that use the tensor cores."""
        inner = -1
        for end, instruction in self.code.items():
            jump = re.match(r"BRA\b.*0x(\w+)", instruction)
            if not jump or not inner < (start := int(jump[1], 16)) < end:
                continue
            body = [text for address, text in self.code.items() if start <= address <= end]
            if any(map(PRODUCT.match, body)):
                inner = start
                yield body

    def faults(self) -> Iterator[str]:
        for pattern, fault in FORBIDDEN.items():
            if any(re.match(pattern, text) for text in self.code.values()):
                yield fault
        for body in self.product_loops():
            products, spills, generic = (
                sum(1 for text in body if kind.match(text)) for kind in (PRODUCT, SPILL, GENERIC)
            )
            if 2 * spills > products:
                yield f"{spills} spills in a loop of {products} products"
            if generic:
                yield "a loop of products whose accesses have lost their kind of memory"
            if len(body) > MOST_FOR_A_PRODUCT * products:
                yield f"{len(body)} instructions in a loop of {products} products"


def parse(listing: str) -> Iterator[Kernel]:
    for part in listing.split("Function : ")[1:]:
        lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(?:@\S+ )?(.*?) *;", part)
        yield Kernel(part.split()[0], {int(address, 16): text for address, text in lines})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, nargs="+", help="cubin or fatbin files")
    faults = []
    for image in parser.parse_args().images:
        listing = subprocess.check_output(["cuobjdump", "-sass", image], text=True)
        kernels = list(parse(listing))
        if not kernels:
            faults.append(f"{image} has no kernels")
        faults += [f"{image}: {k.name} has {fault}" for k in kernels for fault in k.faults()]
    print(*faults or ["The kernels' machine code has no known fault"], sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
