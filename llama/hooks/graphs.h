// This is how libllama shows its graphs. See graphs.cmake.
#pragma once

#include "llama.h"

struct llama_ubatch;

struct GraphListener {
    void (*pass_begins)(const llama_context *, const llama_ubatch &);
    void (*graph_built)(const llama_context *, ggml_cgraph *, bool will_run);
};

LLAMA_API void paceline_listen_for_graphs(const GraphListener *);
