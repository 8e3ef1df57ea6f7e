# libbrazen. It is shared because ops and kernels register themselves when it loads, and a static
# link would drop the files that nothing names.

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
set(objects $<TARGET_OBJECTS:brazen_baseline>)

macro(add_instruction_set name lanes)
  add_library(brazen_${name} OBJECT ${simd_sources})
  target_link_libraries(brazen_${name} PRIVATE brazen_options)
  target_compile_definitions(brazen_${name} PRIVATE BRAZEN_ISA=${name} BRAZEN_LANES=${lanes})
  # GCC 12 warns about the undefined vectors in its own AVX-512 headers.
  target_compile_options(brazen_${name} PRIVATE -O3 -fno-trapping-math ${ARGN}
    $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-uninitialized>)
  target_precompile_headers(brazen_${name} PRIVATE ${common_headers})
  list(APPEND objects $<TARGET_OBJECTS:brazen_${name}>)
endmacro()

add_instruction_set(portable 4)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mfma -mf16c -mbmi2)
  add_instruction_set(avx2 8 ${avx2_flags} -mtune=skylake)
  add_instruction_set(avx512 16 ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl
    -mavx512vnni -mtune=icelake-server -mprefer-vector-width=512)
endif()

add_library(brazen SHARED ${objects})
add_library(brazen::brazen ALIAS brazen)
target_compile_features(brazen PUBLIC cxx_std_20)
target_include_directories(brazen PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(brazen PUBLIC brazen_comm PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(brazen PROPERTIES INSTALL_RPATH "$ORIGIN")
# The library starts threads that outlive any dlclose.
target_link_options(brazen PRIVATE -Wl,-Bsymbolic-functions -Wl,-z,nodelete)
