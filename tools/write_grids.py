#!/usr/bin/env python3
"""Print src/formats/grids.inc: the IQ lookup tables, read from the `gguf` package."""

import textwrap
from importlib.metadata import distribution

import numpy as np
from gguf import quants

GRIDS = {
    "kIq1": quants.IQ1_S,
    "kIq2Xxs": quants.IQ2_XXS,
    "kIq2Xs": quants.IQ2_XS,
    "kIq2S": quants.IQ2_S,
    "kIq3Xxs": quants.IQ3_XXS,
    "kIq3S": quants.IQ3_S,
}


def main() -> None:
    licence = next(f for f in distribution("gguf").files or [] if f.name == "LICENSE").read_text()
    print(
        "// Written by tools/write_grids.py.",
        "A digit is the rank of a value among its grid's levels.",
    )
    print("// The grids are constants of the GGUF format, from the ggml project:\n//")
    for line in licence.splitlines():
        print(f"// {line}".rstrip())
    for name, kind in GRIDS.items():
        kind.init_grid()
        _, ranks = np.unique(np.ravel(np.asarray(kind.grid)), return_inverse=True)
        lines = textwrap.wrap("".join(map(str, ranks)), 88)
        print(f"\nconstexpr std::string_view {name} =")
        print("\n".join(f'    "{line}"' for line in lines) + ";")


if __name__ == "__main__":
    main()
