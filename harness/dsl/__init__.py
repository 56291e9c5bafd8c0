"""From YAML to a typed plan. Nothing here needs Django, a database or a secret."""
