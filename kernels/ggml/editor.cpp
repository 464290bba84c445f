#include "ggml/editor.h"

#include <map>
#include <mutex>

#include "hooks/graphs.h"

namespace paceline {
namespace {

// These are never destroyed, since an editor may outlast the library's other statics.
auto & editors = *new std::multimap<const llama_context *, Editor *>;
auto & guard = *new std::mutex;

void for_editors_of(const llama_context * context, auto && work) {
    const std::scoped_lock lock(guard);
    for (auto [entry, end] = editors.equal_range(context); entry != end; entry++) work(*entry->second);
}

constexpr GraphListener LISTENER = {
    [](const llama_context * context, const llama_ubatch & pass) {
        for_editors_of(context, [&](Editor & editor) { editor.begin_pass(pass); });
    },
    [](const llama_context * context, llm_graph_result & graph, bool will_run) {
        for_editors_of(context, [&](Editor & editor) { editor.edit(graph, will_run); });
    },
};

}  // namespace

Editor::Editor(const llama_context * context) {
    const std::scoped_lock lock(guard);
    editors.emplace(context, this);
    paceline_listen_for_graphs(&LISTENER);
}

void Editor::close() {
    const std::scoped_lock lock(guard);
    std::erase_if(editors, [this](const auto & entry) { return entry.second == this; });
}

}  // namespace paceline
