lode_library(formats lode_base nlohmann_json::nlohmann_json)
