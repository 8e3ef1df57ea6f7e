# The CUDA back end. It needs only NVIDIA's headers: the libraries are opened, and the kernels
# compiled, at run time. Sets `cuda_sources`, and BRAZEN_CUDA_INCLUDE if the back end is built.

set(has_cuda OFF)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|aarch64|arm64")
  set(has_cuda ON)
endif()
option(BRAZEN_CUDA "Build the CUDA back end" ${has_cuda})

set(BRAZEN_CUDA_INCLUDE "")
set(cuda_sources src/cuda/absent.cpp)
if(NOT BRAZEN_CUDA)
  return()
endif()

# pip's headers go first, so that a build is the same with and without a toolkit. Their folder is
# not cached, since an isolated build has a new one each time.
find_python_package(nvidia_packages nvidia)
list(TRANSFORM nvidia_packages APPEND /cu13)
find_path(BRAZEN_CUDA_HEADERS crt/host_defines.h NO_CACHE NO_DEFAULT_PATH PATH_SUFFIXES include
  PATHS ${nvidia_packages} ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda /opt/cuda /usr)
set(cuda_release "")
if(EXISTS ${BRAZEN_CUDA_HEADERS}/cuda.h)
  file(STRINGS ${BRAZEN_CUDA_HEADERS}/cuda.h cuda_release REGEX "^#define CUDA_VERSION 13[0-9][0-9][0-9]$")
endif()
if(NOT cuda_release)
  # pip fetches them, and hides warnings.
  set(severity WARNING)
  if(SKBUILD)
    set(severity FATAL_ERROR)
  endif()
  message(${severity} "The GPU back end needs the headers of CUDA 13, which were not found. Run "
    "`pip install 'cuda-toolkit[cudart,crt,cupti]==13.0.*'`, or name their folder in "
    "-DBRAZEN_CUDA_HEADERS, or leave the GPU out with -DBRAZEN_CUDA=OFF.")
  return()
endif()
message(STATUS "CUDA's headers: ${BRAZEN_CUDA_HEADERS}")

set(BRAZEN_CUDA_INCLUDE ${BRAZEN_CUDA_HEADERS})
file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS src/cuda/*.cpp)
list(FILTER cuda_sources EXCLUDE REGEX "/absent.cpp$")

# What kernels may include. The assembler embeds each file, under the name that it is included by.
file(GLOB_RECURSE device_headers CONFIGURE_DEPENDS src/cuda/kernels/*)
foreach(shared core/scalar/math.h core/scalar/table.inc core/threefry.h quant/blocks.h quant/codes.h
    quant/encode_blocks.h quant/encode_fit.h quant/encode_lanes.h quant/encode_part.h
    quant/encode_streams.h quant/fp8_scale.h quant/grid_blocks.h quant/grids.h)
  list(APPEND device_headers ${PROJECT_SOURCE_DIR}/src/${shared})
endforeach()
set(embedded "")
set(rows "")
foreach(path ${device_headers})
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR}/src ${path})
  string(REPLACE cuda/kernels/cstdint.cuh cstdint name ${name})
  string(MAKE_C_IDENTIFIER brazen_${name} symbol)
  string(APPEND embedded
    "asm(R\"(.pushsection .rodata; ${symbol}: .incbin \"${path}\"; .byte 0; .popsection)\");\n"
    "extern \"C\" [[gnu::visibility(\"hidden\")]] const char ${symbol}[];\n")
  string(APPEND rows "    {\"${name}\", ${symbol}},\n")
endforeach()
file(CONFIGURE OUTPUT cuda_sources.cpp CONTENT "#include \"cuda/launch/sources.h\"
${embedded}
std::span<const brazen::cuda::SourceFile> brazen::cuda::source_files() {
  static const SourceFile files[] = {\n${rows}  };
  return files;
}
")
set_source_files_properties(${PROJECT_BINARY_DIR}/cuda_sources.cpp PROPERTIES
  OBJECT_DEPENDS "${device_headers}")
list(APPEND cuda_sources ${PROJECT_BINARY_DIR}/cuda_sources.cpp)
set_source_files_properties(${cuda_sources} PROPERTIES
  COMPILE_OPTIONS "-isystem;${BRAZEN_CUDA_INCLUDE}")
