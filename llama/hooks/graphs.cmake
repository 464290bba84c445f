# An editor changes a context's graphs after they are built, and before they are dealt to the back ends.
insert_into(src/llama-context.cpp
            TARGETS llama
            AFTER "gf = model\\.build_graph\\([a-z]+\\);" TIMES 3
            TEXT "void paceline_graph_built(const llama_context *, llm_graph_result *, bool); if (gf) paceline_graph_built(this, res, res != gf_res_reserve.get());"
            CALLS ${CMAKE_CURRENT_LIST_DIR}/graphs.cpp)
# It also hears of each pass, once the pass has its cells and before its graph is chosen.
insert_into(src/llama-context.cpp
            TARGETS llama
            AFTER "res = get_gf_res_prev\\(\\);" TIMES 2
            TEXT "void paceline_pass_begins(const llama_context *, const llama_ubatch &); paceline_pass_begins(this, ubatch);"
            CALLS ${CMAKE_CURRENT_LIST_DIR}/graphs.cpp)
