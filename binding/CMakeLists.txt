# The module `paceline.native.binding`, with the part of the kernels that knows ggml.
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp ../kernels/ggml/*.cpp ../kernels/host/*.cpp)
nanobind_add_module(binding STABLE_ABI NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${sources})
target_compile_features(binding PRIVATE cxx_std_20)
target_compile_options(binding PRIVATE -Wall -Wextra -ffp-contract=off)
target_include_directories(binding PRIVATE . ../kernels ../llama)
target_include_directories(binding SYSTEM PRIVATE ${LLAMA_SOURCE}/src ${LLAMA_SOURCE}/ggml/src)
find_package(Threads REQUIRED)
target_link_libraries(binding PRIVATE kernels llama mtmd Threads::Threads)
install(TARGETS binding DESTINATION ${NATIVE_FOLDER})
