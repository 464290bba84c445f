"""libllama, ggml and the flat kernels. The only package that touches C."""
