"""The one door to tools, and a module for each kind of tool."""
