"""What stands between a run and a call: circuits and limits, shared by all processes."""
