"""Says why a request does not start sooner, and which change would start it sooner.

`causes` has one function for each thing that can hold a request back, and `shortage` finds out what
is lacking and who has it. `sharing` words the site's rules, `sooner` finds the changes, and
`fixed_start` words a refused --at.
"""
