// This file is compiled into libllama. See graphs.cmake.
#include "graphs.h"

static const GraphListener * listener;

void paceline_listen_for_graphs(const GraphListener * new_listener) { listener = new_listener; }

void paceline_pass_begins(const llama_context * context, const llama_ubatch & pass) {
    if (listener) listener->pass_begins(context, pass);
}

void paceline_graph_built(const llama_context * context, llm_graph_result * graph, bool will_run) {
    if (listener) listener->graph_built(context, *graph, will_run);
}
