"""Measuring servers, over HTTP only."""
