# Cross-builds for 64-bit Arm on Debian. Header-only libraries are the host's; the others are fetched once.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)

cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH root)
set(arm64 ${root}/build/arm64)
execute_process(COMMAND ${root}/tools/fetch-arm64 ${arm64} COMMAND_ERROR_IS_FATAL ANY)

set(CMAKE_FIND_ROOT_PATH ${arm64}/libraries)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(ENV{PKG_CONFIG_LIBDIR} ${arm64}/libraries/usr/lib/aarch64-linux-gnu/pkgconfig)
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${arm64}/libraries)
set(PKG_CONFIG_ARGN --static CACHE STRING "")
file(GLOB host_fmt /usr/lib/*/cmake/fmt)
set(fmt_DIR ${host_fmt} CACHE PATH "")

set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu)
