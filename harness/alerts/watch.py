def look() -> None:
    pass
