# libbrazen. It is shared because ops and kernels register themselves when it loads, and a static
# link would drop the files that nothing names.

include(${CMAKE_CURRENT_LIST_DIR}/python_package.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/json.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/cuda.cmake)
find_package(Threads REQUIRED)

add_library(brazen_options INTERFACE)
target_include_directories(brazen_options INTERFACE include src)
# A fused multiply-add rounds differently, so only code that asks for one gets it.
target_compile_options(brazen_options INTERFACE
  -ffp-contract=off -fno-math-errno -fno-semantic-interposition -fvisibility-inlines-hidden)

include(${CMAKE_CURRENT_LIST_DIR}/comm.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
set(simd_sources ${sources})
list(FILTER simd_sources INCLUDE REGEX "/src/cpu/simd/")
list(FILTER sources EXCLUDE REGEX "/src/(cpu/simd|cuda|comm)/")
list(APPEND sources ${cuda_sources})

# The linker keeps the first copy of an inline function, so objects go in order of what they need
# from the processor: a copy with newer instructions is then never shared with older code.
add_library(brazen_baseline OBJECT ${sources})
target_link_libraries(brazen_baseline PRIVATE brazen_options nlohmann_json::nlohmann_json)
target_precompile_headers(brazen_baseline PRIVATE ${common_headers})

include(${CMAKE_CURRENT_LIST_DIR}/instruction_sets.cmake)
add_instruction_set(brazen_portable portable ${portable_flags})

# A libbrazen with the portable level and those in the object libraries named.
function(add_brazen_library target)
  add_library(${target} SHARED)
  foreach(part brazen_baseline brazen_portable ${ARGN})
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${part}>)
  endforeach()
  target_link_libraries(${target} PUBLIC brazen_comm PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  # The library starts threads that outlive any dlclose.
  target_link_options(${target} PRIVATE -Wl,-Bsymbolic-functions -Wl,-z,nodelete)
endfunction()

set(levels "")
foreach(name ${native_instruction_sets})
  if(name IN_LIST BRAZEN_INSTRUCTION_SETS)
    foreach(level ${name} ${${name}_products})
      add_instruction_set(brazen_${level} ${level} ${${level}_flags})
      list(APPEND levels brazen_${level})
    endforeach()
  endif()
endforeach()

add_brazen_library(brazen ${levels})
add_library(brazen::brazen ALIAS brazen)
target_compile_features(brazen PUBLIC cxx_std_20)
target_include_directories(brazen PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
set_target_properties(brazen PROPERTIES INSTALL_RPATH "$ORIGIN")
