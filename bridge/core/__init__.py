"""A turn as data. Nothing in this package does I/O.

A turn is an append-only list of `events`. `apply.apply` adds one event to a `TurnState`, and
`decide.next_command` reads that state and says what to do next. `bridge.turn.driver` does it.
"""
