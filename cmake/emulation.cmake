# <build>/emulated/libbrazen.so: the library with the levels that this processor lacks, compiled
# against SIMDe. With that folder on LD_LIBRARY_PATH, BRAZEN_ISA can name them.

find_path(BRAZEN_SIMDE simde/arm/neon.h NO_CACHE)
file(STRINGS /proc/cpuinfo features REGEX "^flags" LIMIT_COUNT 1)
if(NOT BRAZEN_SIMDE OR NOT features MATCHES " avx2" OR CMAKE_CROSSCOMPILING OR BRAZEN_SANITIZE)
  file(REMOVE ${PROJECT_BINARY_DIR}/emulated/libbrazen.so)  # It would be tested, and out of date.
  return()
endif()
set(emulated neon i8mm)
if(NOT features MATCHES " avx512_vnni")
  list(PREPEND emulated avx512)
endif()
set(bases "")
if(NOT features MATCHES " avx_vnni" AND TARGET brazen_avx2)
  list(PREPEND emulated avxvnni)
  set(bases brazen_avx2)
endif()

foreach(name ${emulated})
  # Vectors wider than a register take very long to optimise.
  add_instruction_set(emulated_${name} ${name} -Og ${avx2_features} -DBRAZEN_EMULATED)
  set(headers neon)
  if(name MATCHES "^avx")
    set(headers avx512)
  endif()
  target_include_directories(emulated_${name} SYSTEM PRIVATE tests/emulation/${headers} ${BRAZEN_SIMDE})
  set_target_properties(emulated_${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  # The tests of the quantized kernels go through every level in any one run.
  if(TARGET brazen_tests AND NOT ${name}_base)
    add_test(NAME library_on_${name} COMMAND brazen_tests)
    set_tests_properties(library_on_${name} PROPERTIES
      ENVIRONMENT "BRAZEN_ISA=${name};LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/emulated")
  endif()
endforeach()

list(TRANSFORM emulated PREPEND emulated_)
add_brazen_library(emulated ${bases} ${emulated})
set_target_properties(emulated PROPERTIES OUTPUT_NAME brazen LIBRARY_OUTPUT_DIRECTORY emulated)
