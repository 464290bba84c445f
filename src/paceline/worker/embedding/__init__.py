"""Embeddings and reranking, which have a runner of their own beside the round."""
