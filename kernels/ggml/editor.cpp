// ggml lets a back end optimise each graph. The CPU's does nothing there, which leaves the place to an editor.
#include "ggml/editor.h"

#include <unordered_map>

namespace paceline {

static std::unordered_map<ggml::Backend *, Editor *> editors;

Editor::Editor(ggml::Backend * backend) : backend(backend) {
    editors[backend] = this;
    backend->graph_optimize = [](ggml::Backend * caller, ggml::Graph * graph, void *) {
        editors.at(caller)->edit({graph->nodes, size_t(graph->n_nodes)});
    };
}

Editor::~Editor() {
    backend->graph_optimize = nullptr;
    editors.erase(backend);
}

EXPORT size_t paceline_editor_bytes(const Editor * editor) { return editor->n_bytes(); }

// The context's last graph may still point to the editor, so it must run no further pass of that graph.
EXPORT void paceline_editor_free(Editor * editor) { delete editor; }

}  // namespace paceline
