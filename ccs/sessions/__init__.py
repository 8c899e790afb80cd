"""Interactive sessions: an app in a job, and a way to it from the user's browser.

    apps, forms, preprocess    From an app's directory and the user's answers to a request.
    sessions, island, foreign  Start it on the island or through a launcher, and find it again.
    host, registration, relay  In the job: run the app on a private socket, and say where.
    gateway, reach             On the user's machine: a link, and the way from it to that socket.

All of it runs in the user's own processes, and reaches an island only through `ccs.client`.
"""
