"""What a new engine makes of the stored requests."""


def test_running_work_keeps_its_nodes_through_a_restart_on_a_clock_that_was_set_back(island):
    island.run_until(100)
    island.submit(nodes=4, time=60)
    island.now = 50
    island.restart()
    assert island.submit(nodes=4, time=10).promise == 160
