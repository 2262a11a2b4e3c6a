cmake_minimum_required(VERSION 3.15)
project(doubler LANGUAGES NONE)

find_package(Python REQUIRED COMPONENTS Interpreter)

# A custom target runs in every build. The plugin's own cache knows what has changed.
add_custom_target(
  clkernels ALL
  COMMAND Python::Interpreter -m setuptools_clkernels build -C "${PROJECT_SOURCE_DIR}" --out _clkernels
  USES_TERMINAL VERBATIM)
install(DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/_clkernels" DESTINATION doubler)
