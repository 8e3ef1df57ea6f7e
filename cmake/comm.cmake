# libbrazen_comm, the collectives. It opens UCX, Open MPI and NCCL at run time, so building it needs
# none of them.

file(GLOB_RECURSE comm_sources CONFIGURE_DEPENDS src/comm/*.cpp)
add_library(brazen_comm SHARED ${comm_sources})
add_library(brazen::comm ALIAS brazen_comm)
set_target_properties(brazen_comm PROPERTIES EXPORT_NAME comm)
target_compile_features(brazen_comm PUBLIC cxx_std_20)
target_include_directories(brazen_comm PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(brazen_comm PRIVATE
  brazen_options nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
# The library starts threads and leaves exit handlers, which outlive any dlclose.
target_link_options(brazen_comm PRIVATE -Wl,-Bsymbolic-functions -Wl,-z,nodelete)
set_source_files_properties(src/comm/reduce.cpp PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-trapping-math" SKIP_PRECOMPILE_HEADERS ON)
target_precompile_headers(brazen_comm PRIVATE ${common_headers})

if(BRAZEN_TESTS)
  # tests/comm starts these as ranks.
  file(GLOB rank_sources CONFIGURE_DEPENDS examples/distributed/*.cpp tests/comm/*.cpp)
  foreach(source ${rank_sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE brazen_comm brazen_options Threads::Threads)
  endforeach()
  target_compile_options(comm_rank PRIVATE -O3)  # It checks buffers of 256 MB.
endif()
