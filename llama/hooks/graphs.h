// This is how libllama shows its graphs. See graphs.cmake.
#pragma once

#include "llama.h"

using GraphListener = void (*)(const llama_context *, ggml_cgraph *);

LLAMA_API void paceline_listen_for_graphs(GraphListener);
