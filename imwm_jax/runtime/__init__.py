"""Machinery that runs the parts: training, episodes, storage and reports."""
