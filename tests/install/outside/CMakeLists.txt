# A project of someone else's, which knows only where Brazen was installed.
cmake_minimum_required(VERSION 3.22)
project(outside LANGUAGES CXX)

find_package(Brazen 1000 QUIET)
if(Brazen_FOUND)
  message(FATAL_ERROR "Brazen ${Brazen_VERSION} passed for version 1000.")
endif()
find_package(Brazen 0.1 REQUIRED)
find_package(brazen REQUIRED)
message(STATUS "Found Brazen ${Brazen_VERSION} and brazen ${brazen_VERSION}")

add_executable(slope slope.cpp)
target_link_libraries(slope PRIVATE brazen::brazen)

add_executable(total total.cpp)
target_link_libraries(total PRIVATE brazen::comm)
