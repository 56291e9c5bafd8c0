"""The Django project: settings, pages, API and command line."""
