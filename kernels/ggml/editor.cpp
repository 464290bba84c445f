#include "ggml/editor.h"

#include <map>
#include <mutex>

#include "hooks/graphs.h"

namespace paceline {

// These are never destroyed, since an editor may outlast the library's other statics.
static auto & editors = *new std::multimap<const llama_context *, Editor *>;
static auto & guard = *new std::mutex;

Editor::Editor(const llama_context * context) {
    const std::scoped_lock lock(guard);
    editors.emplace(context, this);
    paceline_listen_for_graphs([](const llama_context * builder, ggml_cgraph * graph) {
        const std::scoped_lock lock(guard);
        for (auto [entry, end] = editors.equal_range(builder); entry != end; entry++)
            entry->second->edit({ggml_graph_nodes(graph), size_t(ggml_graph_n_nodes(graph))});
    });
}

void Editor::close() {
    const std::scoped_lock lock(guard);
    std::erase_if(editors, [this](const auto & entry) { return entry.second == this; });
}

}  // namespace paceline
