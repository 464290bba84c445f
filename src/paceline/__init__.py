"""Paceline: a server for MTP speculative decoding. It has no public Python interface."""
