"""The console, a module for each screen."""
