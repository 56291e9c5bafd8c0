def export(notes: dict[str, object]) -> None:
    pass
