"""Stored rows, and how batches are drawn from them."""
