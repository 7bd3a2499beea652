cmake_minimum_required(VERSION 3.22...3.31)
project(featurecache VERSION 0.2.0 LANGUAGES C
        DESCRIPTION "One shared RAM copy of training features from NFS")

option(FEATURECACHE_TESTS "Build the C tests and the test rig" OFF)
option(FEATURECACHE_WERROR "Treat warnings as errors" OFF)
set(FEATURECACHE_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")
set(FEATURECACHE_TEST_RUNNER "" CACHE STRING "A command, such as an emulator, that runs each C test")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
# Assertions guard the accounting, and none is on a hot path, so optimised builds keep them.
set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O2 -g")
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_definitions(_GNU_SOURCE FEATURECACHE_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes
                    -Wno-unused-parameter $<$<BOOL:${FEATURECACHE_WERROR}>:-Werror>)
if(FEATURECACHE_SANITIZE)
  add_compile_options(-fsanitize=${FEATURECACHE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${FEATURECACHE_SANITIZE})
endif()

include(GNUInstallDirs)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
foreach(library libevent liburing libnfs jansson libsystemd zlib)
  pkg_check_modules(${library} REQUIRED IMPORTED_TARGET ${library})
endforeach()

add_subdirectory(proto)
add_subdirectory(daemon)
add_subdirectory(client)
add_subdirectory(tools)
add_subdirectory(packaging)
if(FEATURECACHE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
