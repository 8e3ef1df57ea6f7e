# nlohmann/json, from the system or else from the Python package that pip installs for a build.

find_package(nlohmann_json 3.10 QUIET)
if(NOT nlohmann_json_FOUND)
  find_python_package(json_package nlohmann_json)
  if(NOT EXISTS "${json_package}/include/nlohmann/json.hpp")
    message(FATAL_ERROR
      "nlohmann/json was not found. Install nlohmann-json3-dev, or run `pip install nlohmann-json`.")
  endif()
  add_library(nlohmann_json::nlohmann_json INTERFACE IMPORTED)
  target_include_directories(nlohmann_json::nlohmann_json INTERFACE ${json_package}/include)
endif()
