# The C++ tests and examples.

enable_testing()
if(CMAKE_CROSSCOMPILING AND EXISTS /usr/src/googletest/googletest)
  # The installed library is for this machine, but Debian also ships the source.
  set(BUILD_GMOCK OFF)
  set(INSTALL_GTEST OFF)
  add_subdirectory(/usr/src/googletest googletest EXCLUDE_FROM_ALL)
  set(GTest_FOUND TRUE)
else()
  find_package(GTest QUIET)
endif()
file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
if(GTest_FOUND AND test_sources)
  add_executable(brazen_tests ${test_sources})
  target_link_libraries(brazen_tests PRIVATE brazen brazen_options GTest::gtest_main)
  target_compile_options(brazen_tests PRIVATE -O0)
  target_precompile_headers(brazen_tests PRIVATE <gtest/gtest.h> ${common_headers})
  add_test(NAME library COMMAND brazen_tests)
  foreach(maker amd intel)
    add_test(NAME kernels_for_${maker} COMMAND brazen_tests --gtest_filter=EveryFormat/*)
    set_tests_properties(kernels_for_${maker} PROPERTIES ENVIRONMENT BRAZEN_TUNING=${maker})
  endforeach()
endif()

if(BRAZEN_SANITIZE)
  # Checked vector kernels take several times as long to compile at their own -O3. Only the fuzzers
  # repay any optimisation.
  set(is_library $<STREQUAL:$<TARGET_PROPERTY:TYPE>,OBJECT_LIBRARY>)
  target_compile_options(brazen_options INTERFACE $<${is_library}:-O$<BOOL:${BRAZEN_FUZZ}>>)
endif()

file(GLOB example_sources CONFIGURE_DEPENDS examples/*.cpp)
foreach(source ${example_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE brazen)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

include(${CMAKE_CURRENT_LIST_DIR}/simulator.cmake)
