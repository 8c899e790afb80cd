"""The supervisor: a child of a shepherd that has become the job's user, and runs one container.

It is not a new Python, since the user may be unable to read the agent's installation.
"""

import os
from collections.abc import Callable

from ccs.agent.job import container_state
from ccs.agent.job.job_files import remove_tree
from ccs.agent.job.spec import Container, Program
from ccs.agent.shepherd.container import apptainer, children, images, podman
from ccs.agent.shepherd.container.contents import contents_of
from ccs.agent.shepherd.container.context import Context


def run(program: Program, container: Container, on_started: Callable[[], None]) -> int:
    """Return the program's exit code. `CannotStart` is raised only before `on_started`."""
    children.adopt()
    image = images.identify(container.image)
    runtime = images.runtime_for(image, container.search_path)
    contents = contents_of(program, container)
    directory = container_state.create_own(container.state)
    try:
        context = Context(runtime, image, program, contents, container.search_path, directory)
        prepare = podman.prepare if runtime.endswith(images.PODMAN) else apptainer.prepare
        invocation = prepare(context)
        wrapped = [*container.wrapper, *invocation.arguments]
        pid = children.start(invocation._replace(arguments=wrapped))
        on_started()
        status = children.wait_for_runtime(pid)
        return status if status >= 0 else 128 - status
    except children.Stopped as stopped:
        children.kill_all(spare_container=False)
        return 128 + stopped.number
    finally:
        children.kill_all(spare_container=True)
        # What the program has left behind is for the shepherd to stop, and may need these files.
        if not children.contained():
            os.chdir("/")
            remove_tree(directory)
