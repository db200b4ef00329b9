"""Transitions, storage, samplers, the collector and the DataModules."""
