cmake_minimum_required(VERSION 3.22)
project(grid VERSION 0.6.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2")

option(GRID_TESTS "Build the tests" ON)
option(GRID_BUNDLES "Compile neighbouring files as one: quicker from cold, slower after a small edit" ON)

set(GRID_SANITIZE "" CACHE STRING "What -fsanitize= is given")
if(GRID_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS -fsanitize=${GRID_SANITIZE} -fno-sanitize-recover=all")
endif()

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()
find_program(MOLD mold)
if(MOLD)
  add_link_options(-fuse-ld=mold)
endif()

add_compile_options(-Wall -Wextra -Werror -Wno-missing-field-initializers -ffunction-sections -fdata-sections)
# GCC 12 reports two inside std::string and std::variant, in correct code, and takes a bundled file for a header.
add_compile_options("$<$<CXX_COMPILER_ID:GNU>:-Wno-restrict;-Wno-maybe-uninitialized;-Wno-subobject-linkage>")
# Binding at start-up spares every forked sandbox from doing it again.
add_link_options(-Wl,--gc-sections,-z,now)

# Archives, because every CLI call would pay for loading some twenty shared libraries.
find_package(Threads REQUIRED)
find_package(fmt 9 REQUIRED)
function(grid_archives target)
  add_library(${target} INTERFACE)
  foreach(name IN LISTS ARGN)
    find_library(ARCHIVE_${name} lib${name}.a REQUIRED)
    target_link_libraries(${target} INTERFACE ${ARCHIVE_${name}})
  endforeach()
  target_link_libraries(${target} INTERFACE Threads::Threads)
endfunction()
grid_archives(lib_sodium sodium)
grid_archives(lib_zstd zstd)
grid_archives(lib_pcre2 pcre2-8)
grid_archives(lib_yaml yaml-cpp)
grid_archives(lib_web ssl crypto archive nettle z bsd md)
grid_archives(lib_rocksdb rocksdb gflags snappy lz4 zstd bz2 z)
add_library(zmq_extras OBJECT gossip/link/zmq_extras.cpp gossip/link/multipart_limit.cpp)
grid_archives(lib_zmq zmq sodium pgm norm protokit bsd md)
target_link_libraries(lib_zmq INTERFACE -Wl,--wrap=pgm_init,--wrap=pgm_shutdown
                      -Wl,--wrap=_ZN3zmq6pipe_t5writeEPKNS_5msg_tE,--wrap=_ZNK3zmq6pipe_t8rollbackEv)
target_link_options(lib_zmq INTERFACE $<TARGET_OBJECTS:zmq_extras>)
set_property(TARGET lib_zmq PROPERTY INTERFACE_LINK_DEPENDS $<TARGET_OBJECTS:zmq_extras>)
add_dependencies(lib_zmq zmq_extras)

# Most of the compiler's time goes on headers, so a folder's files are compiled twelve at a time, as one.
# Their private names must therefore differ.
function(grid_bundle target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${GRID_BUNDLES} UNITY_BUILD_MODE GROUP
                        UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
  foreach(source IN LISTS ARGN)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    math(EXPR bundle "(0${seen_in_${folder}}) / 12")
    math(EXPR seen_in_${folder} "0${seen_in_${folder}} + 1")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder}${bundle})
  endforeach()
endfunction()

# A library of the sources in FOLDER (and in ALSO, below it). Its headers are reachable only through a
# link in an include folder of its own, so a target cannot include from one that it does not name in USES.
function(grid_library name)
  cmake_parse_arguments(ARG "" "FOLDER" "ALSO;USES" ${ARGN})
  set(patterns ${ARG_FOLDER}/*.cpp)
  set(test_patterns tests/${ARG_FOLDER}/*.cpp)
  foreach(child IN LISTS ARG_ALSO)
    list(APPEND patterns ${ARG_FOLDER}/${child}/*.cpp)
    list(APPEND test_patterns tests/${ARG_FOLDER}/${child}/*.cpp)
  endforeach()
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  add_library(grid_${name} STATIC ${sources} ${CMAKE_BINARY_DIR}/empty.cpp)
  grid_bundle(grid_${name} ${sources})

  set(include_root ${CMAKE_BINARY_DIR}/include/${name})
  cmake_path(GET ARG_FOLDER PARENT_PATH parent)
  file(MAKE_DIRECTORY ${include_root}/${parent})
  file(CREATE_LINK ${CMAKE_SOURCE_DIR}/${ARG_FOLDER} ${include_root}/${ARG_FOLDER} SYMBOLIC)
  target_include_directories(grid_${name} PUBLIC ${include_root})
  target_link_libraries(grid_${name} PUBLIC ${ARG_USES})

  file(GLOB tests CONFIGURE_DEPENDS ${test_patterns})
  if(GRID_TESTS AND tests)
    grid_test(${name} grid_${name} ${tests})
  endif()
endfunction()
file(CONFIGURE OUTPUT empty.cpp CONTENT "")

function(grid_test name library)
  add_executable(${name}_test ${ARGN})
  grid_bundle(${name}_test ${ARGN})
  target_link_libraries(${name}_test PRIVATE ${library} grid_test_support)
  target_compile_options(${name}_test PRIVATE -O0)  # tests compile three times faster
  add_test(NAME ${name} COMMAND ${name}_test)
endfunction()

if(GRID_TESTS)
  enable_testing()
  add_library(grid_test_support STATIC tests/support/main.cpp)
  target_compile_options(grid_test_support PRIVATE -O0)
  file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/include/tests)
  file(CREATE_LINK ${CMAKE_SOURCE_DIR}/tests ${CMAKE_BINARY_DIR}/include/tests/tests SYMBOLIC)
  target_include_directories(grid_test_support PUBLIC ${CMAKE_BINARY_DIR}/include/tests)
endif()

grid_library(base FOLDER base USES lib_sodium)
set_source_files_properties(base/fmt_library.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
grid_library(classad FOLDER job/classad USES grid_base lib_pcre2)
grid_library(job FOLDER job ALSO dag dialects dialects/htcondor dialects/openpai dialects/scripts
             USES grid_classad lib_yaml lib_zstd)
grid_library(gossip FOLDER gossip USES grid_base lib_zmq)
grid_library(store FOLDER store ALSO raft USES grid_base lib_rocksdb)
grid_library(state FOLDER store/queue ALSO ../pool ../blobs USES grid_store grid_job grid_gossip)
grid_library(launcher FOLDER node/launcher USES grid_base)
if(GRID_SANITIZE STREQUAL thread)
  # TSan's own would take every clone for a fork, and give the launcher a second thread.
  target_compile_definitions(grid_launcher PRIVATE clone=__clone fork=_Fork)
endif()
grid_library(api FOLDER node/api USES grid_job grid_gossip)
grid_library(web FOLDER node/web USES grid_api lib_web)
grid_library(cli FOLDER cli ALSO condor lsf slurm USES grid_api)
target_compile_definitions(grid_cli PRIVATE GRID_VERSION="${PROJECT_VERSION}")
grid_library(node FOLDER node ALSO coordinator daemon desktop folders gang gpus health home images notify recovery service
             sessions transfer worker USES grid_state grid_web grid_launcher ${CMAKE_DL_LIBS})
set_property(SOURCE node/node.cpp PROPERTY COMPILE_DEFINITIONS GRID_VERSION="${PROJECT_VERSION}")

# The one part of the CLI that sees the node.
file(GLOB start_sources CONFIGURE_DEPENDS cli/start/*.cpp)
add_executable(grid ${start_sources})
grid_bundle(grid ${start_sources})
target_link_libraries(grid PRIVATE grid_cli grid_node)
# Each library costs every command its loading, and every job its mappings. With libbsd's arc4random, glibc 2.35 will do.
target_link_options(grid PRIVATE -static-libstdc++ -static-libgcc -Wl,-u,arc4random)

include(GNUInstallDirs)
install(TARGETS grid)
install(FILES README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
install(FILES scripts/packaging/completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME grid)

# Lets the target include NAME.inc, which has the name and the text of each file in the folder.
function(grid_embed target name folder)
  file(GLOB paths CONFIGURE_DEPENDS ${folder}/*)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${paths})
  foreach(path IN LISTS paths)
    cmake_path(GET path FILENAME file_name)
    file(READ ${path} text)
    string(APPEND table "{\"${file_name}\", R\"file(${text})file\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT include/embedded/${name}.inc CONTENT "@table@" @ONLY)
  target_include_directories(${target} PRIVATE ${CMAKE_BINARY_DIR}/include/embedded)
endfunction()
grid_embed(grid units cli/start/units)  # `grid up` installs these where the package has not
grid_embed(grid_web page node/web/page)
set_source_files_properties(node/web/assets.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

if(GRID_TESTS)
  file(GLOB sim_sources CONFIGURE_DEPENDS tests/sim/*.cpp)
  grid_test(sim grid_node ${sim_sources})
  target_compile_options(sim_test PRIVATE -O1)  # it runs for longer than it compiles
  set_tests_properties(sim PROPERTIES COST 1)  # the longest starts first

  file(GLOB load_sources CONFIGURE_DEPENDS tests/bench/*.cpp)
  add_executable(grid_load ${load_sources})
  grid_bundle(grid_load ${load_sources})
  target_link_libraries(grid_load PRIVATE grid_node)
  target_include_directories(grid_load PRIVATE ${CMAKE_BINARY_DIR}/include/tests)

  # Only scripts/fuzz links it. Other builds leave it out, but lint it.
  file(GLOB fuzz_sources CONFIGURE_DEPENDS tests/fuzz/*.cpp)
  list(FILTER sim_sources EXCLUDE REGEX _test.cpp)
  add_library(sim_parts STATIC EXCLUDE_FROM_ALL ${sim_sources})
  grid_bundle(sim_parts ${sim_sources})
  set_target_properties(sim_parts PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_include_directories(sim_parts PUBLIC ${CMAKE_BINARY_DIR}/include/tests)
  target_link_libraries(sim_parts PUBLIC grid_node)
  add_executable(grid_fuzz EXCLUDE_FROM_ALL ${fuzz_sources})
  target_link_libraries(grid_fuzz PRIVATE sim_parts -fsanitize=fuzzer)

  add_library(nvml_stand_in MODULE tests/e2e/nvml_stand_in.cpp)
  add_library(true_timers MODULE tests/e2e/true_timers.cpp)
  add_library(tsan_options OBJECT EXCLUDE_FROM_ALL tests/e2e/tsan_options.cpp)
  if(GRID_SANITIZE STREQUAL thread)
    target_link_libraries(grid PRIVATE tsan_options)
  endif()
endif()
