// A model's vocabulary, and libllama's own chat templates.
#include "binding.h"

namespace paceline::binding {
namespace {

// libllama's functions return minus the size that they need, if they are given less.
template <class T, class Fill> std::vector<T> filled(size_t likely_size, Fill && fill) {
    std::vector<T> items(likely_size);
    int32_t count = fill(items.data(), items.size());
    if (count < 0) items.resize(-count), count = fill(items.data(), items.size());
    items.resize(std::max(0, count));
    return items;
}

std::vector<llama_token> tokenize(const llama_vocab * of, nb::bytes text, bool add_special,
                                  bool parse_special) {
    const std::string_view bytes(text.c_str(), text.size());
    nb::gil_scoped_release released;
    return filled<llama_token>(bytes.size() + 4, [&](llama_token * into, int32_t size) {
        return llama_tokenize(of, bytes.data(), bytes.size(), into, size, add_special, parse_special);
    });
}

nb::bytes piece(const llama_vocab * of, llama_token token, bool special) {
    const auto bytes = filled<char>(32, [&](char * into, int32_t size) {
        return llama_token_to_piece(of, token, into, size, 0, special);
    });
    return nb::bytes(bytes.data(), bytes.size());
}

using Message = std::pair<std::string, std::string>;

std::optional<std::string> apply_template(const char * name, const std::vector<Message> & messages,
                                          bool opens) {
    std::vector<llama_chat_message> chat;
    for (const auto & [role, content] : messages) chat.push_back({role.c_str(), content.c_str()});
    const int32_t size = llama_chat_apply_template(name, chat.data(), chat.size(), opens, nullptr, 0);
    if (size < 0) return std::nullopt;
    std::string text(size, '\0');
    llama_chat_apply_template(name, chat.data(), chat.size(), opens, text.data(), size);
    return text;
}

}  // namespace

void add_vocabulary(nb::module_ & module) {
    using Vocabulary = const llama_vocab;
    nb::enum_<llama_token_attr>(module, "TokenAttribute", nb::is_arithmetic(), nb::is_flag())
        .value("UNKNOWN", LLAMA_TOKEN_ATTR_UNKNOWN)
        .value("CONTROL", LLAMA_TOKEN_ATTR_CONTROL)
        .value("USER_DEFINED", LLAMA_TOKEN_ATTR_USER_DEFINED)
        .value("BYTE", LLAMA_TOKEN_ATTR_BYTE)
        .value("STRIPS_LEFT", LLAMA_TOKEN_ATTR_LSTRIP);
    module.attr("SENTENCE_PIECE") = int(LLAMA_VOCAB_TYPE_SPM);
    module.attr("WORD_PIECE") = int(LLAMA_VOCAB_TYPE_WPM);

    borrowed_class<llama_vocab>(module, "Vocabulary")
        .def_prop_ro("size", llama_vocab_n_tokens)
        .def_prop_ro("kind", [](Vocabulary * of) { return int(llama_vocab_type(of)); })
        .def_prop_ro("bos", llama_vocab_bos)
        .def_prop_ro("eos", llama_vocab_eos)
        .def_prop_ro("eot", llama_vocab_eot)
        .def_prop_ro("sep", llama_vocab_sep)
        .def_prop_ro("adds_bos", llama_vocab_get_add_bos)
        .def_prop_ro("adds_eos", llama_vocab_get_add_eos)
        .def_prop_ro("adds_sep", llama_vocab_get_add_sep)
        .def("infill_tokens",
             [](Vocabulary * of) -> std::vector<std::pair<std::string, llama_token>> {
                 return {{"pre", llama_vocab_fim_pre(of)},
                         {"suf", llama_vocab_fim_suf(of)},
                         {"mid", llama_vocab_fim_mid(of)},
                         {"rep", llama_vocab_fim_rep(of)},
                         {"sep", llama_vocab_fim_sep(of)}};
             })
        .def("suppressed",
             [](Vocabulary * of) {
                 int32_t count = 0;
                 const llama_token * tokens = llama_vocab_get_suppress_tokens(of, &count);
                 return std::vector(tokens, tokens + count);
             })
        .def("tokens_with",
             [](Vocabulary * of, llama_token_attr any_of) {
                 std::vector<llama_token> found;
                 for (llama_token token = 0; token < llama_vocab_n_tokens(of); token++)
                     if (llama_vocab_get_attr(of, token) & any_of) found.push_back(token);
                 return found;
             })
        .def("is_end", llama_vocab_is_eog)
        .def("text",
             [](Vocabulary * of, llama_token token) { return text_of(llama_vocab_get_text(of, token)); })
        .def("piece", piece)
        .def("tokenize", tokenize)
        .def(
            "addresses", [](Vocabulary * of) { return std::pair(uintptr_t(of), uintptr_t(llama_tokenize)); },
            "Returns its own and that of `llama_tokenize`, for llguidance.");

    module.def("apply_template", apply_template, WithoutGil());
    module.def("template_names", [] {
        std::vector<const char *> names(llama_chat_builtin_templates(nullptr, 0));
        llama_chat_builtin_templates(names.data(), names.size());
        return names;
    });
}

}  // namespace paceline::binding
