"""A whole island in a seeded storm, and then in calm. README.md says how to run it.

The managers and agents run as they are. Only what lies beneath them is simulated:

    world, threads    time, processes, and the one thread on which they all take turns
    network, disk     gRPC streams, and the file beneath the store
    node              shepherds and their jobs
    parties           puts ccs on top of these

The rest makes things happen, and watches:

    sites, users, faults    what a seed chooses
    rules, checker, twins   what must hold
    run                     one seed, from beginning to end
    bugs                    faults to plant in ccs, which the storm must find
"""
