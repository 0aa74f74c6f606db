lode_library(hub lode_formats lode_text lode_memory)

# These files take no time to run, but optimising their header-only library does.
set_source_files_properties(listing.cpp PROPERTIES COMPILE_OPTIONS -O1)
