"""What a user can ask of an island, written once for `Client` and `AsyncClient`.

A new call is a coroutine here, and one line in `Client`. It may await only its connection.
"""
