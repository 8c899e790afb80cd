"""Interactive sessions: an app in a job, and a way to it from the user's browser.

`apps`, `forms` and `preprocess` turn an app's directory and the user's answers into a request.
`sessions` starts it on the island or through a launcher. In the job, the app host runs the app on a
private socket. On the user's machine, `gateway` serves a link that leads to that socket.

All of it runs in the user's own processes, and reaches an island only through `ccs.client`.
"""
