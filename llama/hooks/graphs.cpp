// This file is compiled into libllama. See graphs.cmake.
#include "graphs.h"

static GraphListener listener;

void paceline_listen_for_graphs(GraphListener new_listener) { listener = new_listener; }

void paceline_graph_built(const llama_context * context, ggml_cgraph * graph) {
    if (listener && graph) listener(context, graph);
}
