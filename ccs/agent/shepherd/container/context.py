"""What both runtimes are given in order to build their command lines."""

import os
from typing import NamedTuple

from ccs.agent.job.spec import Program
from ccs.agent.shepherd.container import children, images
from ccs.agent.shepherd.container.children import Invocation
from ccs.agent.shepherd.container.contents import Contents
from ccs.agent.shepherd.container.images import Image


class Context(NamedTuple):
    runtime: bytes
    image: Image
    program: Program
    contents: Contents
    search_path: bytes
    state: str
    """A directory for this container alone."""

    def file(self, name: str) -> bytes:
        return os.fsencode(f"{self.state}/{name}")

    @property
    def runtime_path(self) -> bytes:
        """A PATH with the runtime's helpers, which conda installs beside it."""
        beside = os.path.dirname(os.path.realpath(self.runtime))
        return b":".join((beside, self.search_path, os.defpath.encode(), b"/usr/sbin:/sbin"))

    def archive(self) -> bytes:
        """Return the image, an archive, with the prefix that names its format."""
        path = self.image.reference
        listing = Invocation([b"tar", b"-tf", path], {b"PATH": self.runtime_path})
        members = children.ask(listing, self.state).output.split(b"\n")
        names = {member.removeprefix(b"./") for member in members}
        for member, prefix in ((b"manifest.json", b"docker"), (b"oci-layout", b"oci")):
            if member in names:
                os.symlink(path, link := self.file("archive"))  # A colon would end the real path.
                return b"%s-archive:%s" % (prefix, link)
        raise images.not_an_image(path)
