"""Campaigns: many tasks with dependencies, which pilots pull and run.

| Part | Runs as | Does |
|---|---|---|
| `service` | the island | Keeps tasks, leases and results. It touches no file of a user. |
| `pilot` | the user, in a job | Runs tasks. |
| `driver` | the user, where the campaign began | Runs the scripts of launchers. |

The client's part is `ccs.client.campaigns`.
"""
