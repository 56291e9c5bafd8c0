"""From commits to changes, and from changes to traffic."""
