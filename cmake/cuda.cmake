# The CUDA back end. It needs only the toolkit's headers: the libraries are opened, and the kernels
# compiled, at run time. Sets `cuda_sources`, and BRAZEN_CUDA_INCLUDE if there is a toolkit.

option(BRAZEN_CUDA "Build the CUDA back end if the toolkit's headers are found" ON)
find_path(BRAZEN_CUDA_HEADERS nvrtc.h
  HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda /opt/cuda
  PATH_SUFFIXES include DOC "The folder of the CUDA toolkit's headers")

set(BRAZEN_CUDA_INCLUDE "")
set(cuda_sources src/cuda/absent.cpp)
set(cuda_release 0)
if(BRAZEN_CUDA AND EXISTS ${BRAZEN_CUDA_HEADERS}/cuda.h AND EXISTS ${BRAZEN_CUDA_HEADERS}/cublasLt.h
    AND EXISTS ${BRAZEN_CUDA_HEADERS}/cufft.h)
  file(STRINGS ${BRAZEN_CUDA_HEADERS}/cuda.h cuda_release REGEX "^#define CUDA_VERSION ")
  string(REGEX MATCH "[0-9]+" cuda_release "${cuda_release}")
endif()
if(cuda_release LESS 13000)
  message(STATUS "Building without the CUDA back end, which needs the headers of CUDA 13")
  return()
endif()

set(BRAZEN_CUDA_INCLUDE ${BRAZEN_CUDA_HEADERS})
file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS src/cuda/*.cpp)
list(FILTER cuda_sources EXCLUDE REGEX "/absent.cpp$")

# What kernels may include. The assembler embeds each file, under the name that it is included by.
file(GLOB_RECURSE device_headers CONFIGURE_DEPENDS src/cuda/kernels/*)
foreach(shared core/scalar/math.h core/scalar/table.inc core/threefry.h quant/blocks.h quant/codes.h
    quant/encode_blocks.h quant/encode_fit.h quant/encode_lanes.h quant/encode_part.h
    quant/encode_streams.h)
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
file(CONFIGURE OUTPUT cuda_sources.cpp CONTENT "#include \"cuda/sources.h\"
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
