# Headers that come as build requirements are in Python packages.

# Sets `result` to the package's folders, or to nothing if it or Python is missing.
function(find_python_package result name)
  find_package(Python 3.11 COMPONENTS Interpreter QUIET)
  set(folders "")
  if(Python_FOUND)
    execute_process(
      COMMAND ${Python_EXECUTABLE} -c
        "import importlib.util as u; print(*u.find_spec('${name}').submodule_search_locations, sep=';')"
      OUTPUT_VARIABLE folders OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endif()
  set(${result} "${folders}" PARENT_SCOPE)
endfunction()
