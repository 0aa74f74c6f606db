// LODE_EMBED(name, "path") builds a file into the program, as the bytes from `name` to `name_end`.
#pragma once

// The assembler has no stack of sections for Windows, where a source file starts out in .text.
#ifdef _WIN32
#define LODE_AS_CONSTANT(lines) ".section .rdata,\"dr\"\n" lines "\n.text"
#else
#define LODE_AS_CONSTANT(lines) ".pushsection .rodata\n" lines "\n.popsection"
#endif

#define LODE_EMBED(name, path)                \
  extern "C" const char name[], name##_end[]; \
  asm(LODE_AS_CONSTANT(".balign 16\n" #name ":\n.incbin \"" path "\"\n" #name "_end:"));
