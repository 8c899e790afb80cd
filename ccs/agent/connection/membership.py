"""What a joined host stores about its island, apart from its key."""

import logging

from ccs.config.client import Entry, read_entries, write_entry
from ccs.config.home import Home, make_public, write_atomically
from ccs.config.snapshot import from_json
from ccs.model.errors import InvalidInput
from ccs.model.machine import Island
from ccs.rpc.internal.joining_pb2 import RenewRequest
from ccs.rpc.keys import Keys, read

log = logging.getLogger(__name__)


def save_view(home: Home, text: str) -> Island:
    """Save the head's view of the island, and write the heads' addresses for this host's users."""
    view = from_json(Island, text)
    write_atomically(home.view_file, text)
    make_public(home.settings)
    write_atomically(home.public_authority, read(Keys(home).authority), 0o644)
    entry = client_entry(home, view)
    try:
        if read_entries(home.client_config)[0].get(view.name) != entry:
            write_entry(home.client_config, view.name, entry)
    except InvalidInput as error:  # A typo in the client config must not take the node down.
        log.error("%s", error)
    return view


def client_entry(home: Home, island: Island) -> Entry:
    endpoints = tuple(island.head.endpoints())
    return Entry(endpoints, ca=str(home.public_authority), identity=str(home.identity_socket))


def renewal(keys: Keys) -> RenewRequest:
    from ccs.rpc import certificates  # A personal island's agent never needs this.

    certificate, key = keys.identity()
    return RenewRequest(request=certificates.new_request(certificates.name_of(certificate), key))


def newest_epoch(home: Home) -> int:
    try:
        return int(home.newest_epoch.read_text())
    except FileNotFoundError:
        return 0
