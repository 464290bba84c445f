// This is how libllama shows its graphs. See graphs.cmake.
#pragma once

#include "llama.h"

class llm_graph_result;
struct llama_ubatch;

struct GraphListener {
    void (*pass_begins)(const llama_context *, const llama_ubatch &);
    void (*graph_built)(const llama_context *, llm_graph_result &, bool will_run);
};

LLAMA_API void paceline_listen_for_graphs(const GraphListener *);
