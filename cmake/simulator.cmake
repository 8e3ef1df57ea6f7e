# The GPU simulator: stand-ins for NVIDIA's libraries, in <build>/simulator. Put that folder on
# LD_LIBRARY_PATH to run the CUDA back end without a GPU. See tests/cuda/simulator/README.md.

if(NOT BRAZEN_CUDA_INCLUDE)
  return()
endif()
# Where the real NVRTC is, or where pip will put it.
set(real_libraries ${BRAZEN_CUDA_INCLUDE}/../lib)
if(EXISTS ${real_libraries}64)
  string(APPEND real_libraries 64)
endif()

set(simulator_folder ${PROJECT_SOURCE_DIR}/tests/cuda/simulator)
add_custom_target(simulator ALL)

# Builds lib<name>.so.<version> as the target simulated_<name>.
function(add_stand_in name version)
  add_library(simulated_${name} SHARED ${ARGN})
  target_include_directories(simulated_${name} PRIVATE ${simulator_folder} ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(simulated_${name} SYSTEM PRIVATE ${BRAZEN_CUDA_INCLUDE})
  target_compile_options(simulated_${name} PRIVATE -fno-semantic-interposition)
  target_link_options(simulated_${name} PRIVATE -Wl,-Bsymbolic -Wl,-z,nodelete)
  set_target_properties(simulated_${name} PROPERTIES OUTPUT_NAME ${name} SUFFIX .so.${version}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/simulator BUILD_RPATH_USE_ORIGIN ON)
  add_dependencies(simulator simulated_${name})
endfunction()

file(GLOB simulator_sources CONFIGURE_DEPENDS ${simulator_folder}/driver/*.cpp
  ${simulator_folder}/ptx/*.cpp ${simulator_folder}/machine/*.cpp
  ${simulator_folder}/instructions/*.cpp)
add_stand_in(cuda 1 ${simulator_sources})
target_precompile_headers(simulated_cuda PRIVATE ${common_headers})
target_compile_options(simulated_cuda PRIVATE -ffp-contract=off -fno-math-errno -fno-trapping-math)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_options(simulated_cuda PRIVATE -mavx2 -mfma -mbmi2)
endif()

add_stand_in(nvrtc 13 ${simulator_folder}/nvrtc.cpp)
# So that opening it does not hide the real one from the rest of a process.
set_target_properties(simulated_nvrtc PROPERTIES NO_SONAME ON)
target_compile_definitions(simulated_nvrtc PRIVATE BRAZEN_REAL_LIBRARIES="${real_libraries}")
target_link_libraries(simulated_nvrtc PRIVATE ${CMAKE_DL_LIBS})

add_stand_in(cublasLt 13 ${simulator_folder}/cublaslt.cpp)
target_include_directories(simulated_cublasLt PRIVATE ${PROJECT_SOURCE_DIR}/include)
add_stand_in(cufft 12 ${simulator_folder}/cufft.cpp)
foreach(library cublasLt cufft)
  target_link_libraries(simulated_${library} PRIVATE simulated_cuda)
endforeach()
