"""`bizbuddy demo`: the real console and engine, with a made-up shop and its staff around them.

To add to the story, append a commit to `history.COMMITS` or a scene to `story.OPENING`.
"""
