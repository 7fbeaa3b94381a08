cmake_minimum_required(VERSION 3.18)
project(tensorpipe VERSION 0.1.0 LANGUAGES C CXX)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Options)

add_subdirectory(third_party)
add_subdirectory(tensorpipe)
