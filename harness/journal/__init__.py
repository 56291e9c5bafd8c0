"""The journal of each run (append, read, encrypt, fold), and the log of people's actions."""
