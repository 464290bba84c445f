# An editor changes a context's graphs after they are built, and before they are dealt to the back ends.
insert_into(src/llama-context.cpp
            TARGETS llama
            AFTER "gf = model\\.build_graph\\([a-z]+\\);" TIMES 3
            TEXT "void paceline_graph_built(const llama_context *, ggml_cgraph *); paceline_graph_built(this, gf);"
            CALLS ${CMAKE_CURRENT_LIST_DIR}/graphs.cpp)
