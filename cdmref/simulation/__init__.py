"""Simulation studies and their resumable runner."""
