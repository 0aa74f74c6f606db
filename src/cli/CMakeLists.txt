# lode_library(cli lode_server lode_hub CLI11::CLI11)
