"""Encoders, critics and return heads."""
