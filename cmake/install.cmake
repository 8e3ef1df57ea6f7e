# What is installed. The component `library` is for C++ programs, and `python` is the compiled part
# of the wheel.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS brazen brazen_comm EXPORT brazen
  LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT library)
install(DIRECTORY include/ DESTINATION include COMPONENT library)

# With a name of this form, find_package takes both Brazen and brazen.
set(config ${PROJECT_BINARY_DIR}/config/brazen-config)
set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/brazen)
file(CONFIGURE OUTPUT ${config}.cmake @ONLY
  CONTENT "include(\"\${CMAKE_CURRENT_LIST_DIR}/brazen-targets.cmake\")\n")
# Programs that built with one release build with every later one.
write_basic_package_version_file(${config}-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${config}.cmake ${config}-version.cmake
  DESTINATION ${config_folder} COMPONENT library)
install(EXPORT brazen NAMESPACE brazen:: FILE brazen-targets.cmake
  DESTINATION ${config_folder} COMPONENT library)

if(SKBUILD)
  install(TARGETS core brazen brazen_comm LIBRARY DESTINATION brazen COMPONENT python)
  install(DIRECTORY ${package_root}/brazen/core DESTINATION brazen COMPONENT python)
endif()
