"""Every module here is a suite: it has `measure(quick: bool) -> list[Result]`."""
