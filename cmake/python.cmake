# The brazen.core extension module.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS python/src/*.cpp)
nanobind_add_module(core NB_DOMAIN brazen NB_SUPPRESS_WARNINGS NOSTRIP ${binding_sources})
target_link_libraries(core PRIVATE brazen)
target_compile_definitions(core PRIVATE BRAZEN_VERSION="${PROJECT_VERSION}")

if(SKBUILD)
  set_target_properties(core PROPERTIES INSTALL_RPATH "$ORIGIN")
  install(TARGETS core brazen LIBRARY DESTINATION brazen)
else()
  # Beside the Python sources, so that a checkout imports as it stands.
  set_target_properties(core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/brazen)
endif()
