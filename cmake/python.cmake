# The brazen.core extension module.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE binding_sources CONFIGURE_DEPENDS python/src/*.cpp)
nanobind_add_module(core NB_DOMAIN brazen NB_SUPPRESS_WARNINGS NOSTRIP ${binding_sources})
target_include_directories(core PRIVATE python/src)
target_link_libraries(core PRIVATE brazen)
target_precompile_headers(core PRIVATE <nanobind/nanobind.h> ${common_headers})

# Outside a wheel, the module goes beside the Python sources, so that a checkout imports as it stands.
if(SKBUILD)
  set(package_root ${PROJECT_BINARY_DIR}/package)
  # Without this, the stubs would describe any Brazen that is already installed.
  file(CONFIGURE OUTPUT ${package_root}/brazen/__init__.py CONTENT "")
else()
  set(package_root ${PROJECT_SOURCE_DIR}/python)
endif()
set_target_properties(core PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${package_root}/brazen INSTALL_RPATH "$ORIGIN")

set(stub_patterns ${PROJECT_SOURCE_DIR}/python/src/stub_patterns.txt)
add_custom_command(OUTPUT ${package_root}/brazen/core/__init__.pyi
  COMMAND ${Python_EXECUTABLE} -m nanobind.stubgen --quiet --recursive --include-private
    --import ${package_root} --module brazen.core --pattern-file ${stub_patterns}
    --output-dir ${package_root}/brazen
  DEPENDS core ${stub_patterns})
add_custom_target(stubs ALL DEPENDS ${package_root}/brazen/core/__init__.pyi)
