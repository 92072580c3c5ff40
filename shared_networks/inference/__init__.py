"""Run a network over cases."""
