"""Counts of ended runs by the minute and the hour. Dashboards read these, never the journal."""
