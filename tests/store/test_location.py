from dataclasses import replace

import pytest

from ccs.model.errors import CcsError
from ccs.model.head import Head
from ccs.store.database import Database
from ccs.store.location import check_location, save_location


def test_a_changed_config_starts_no_empty_island(home, url, new_url):
    island = home.island()
    Database.for_writing(home, "planning")
    save_location(home, island)
    for other in {None, new_url()} - {url}:
        with pytest.raises(CcsError, match="ccs admin restore"):
            check_location(home, replace(island, head=Head(database=other)))
    check_location(home, replace(island, head=Head(database=url and f"{url}&connect_timeout=9")))


def test_a_lost_or_emptied_file_starts_no_empty_island(new_home):
    home = new_home()
    Database.for_writing(home, "planning").close()
    save_location(home, home.island())
    for lose in (lambda: home.database.write_bytes(b""), home.database.unlink):
        lose()
        with pytest.raises(CcsError, match="is gone or empty"):
            check_location(home, home.island())
