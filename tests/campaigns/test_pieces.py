import codecs
import gzip
import hashlib
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ccs.client.campaigns import files
from ccs.model.errors import InvalidInput
from ccs.rpc.v1.campaign_pb2 import File, Split

words = st.text("abé >", min_size=1, max_size=4).filter(str.strip).map(str.encode)
savings = st.tuples(st.sampled_from([b"\n", b"\r\n"]), st.booleans(), st.booleans())


def saved(lines, ending, has_mark, has_last_ending):
    return codecs.BOM_UTF8 * has_mark + ending.join(lines) + ending * has_last_ending


def cut(data, **split):
    found = []
    for offset, size, sha256 in files.pieces(io.BytesIO(data), Split(**split)):
        found.append(b"".join(files.read_piece(io.BytesIO(data), File(offset=offset, size=size))))
        assert hashlib.sha256(found[-1]).digest() == sha256
    return found


def grouped(units, count):
    return [b"".join(units[at : at + count]) for at in range(0, len(units), count)]


@settings(derandomize=True)
@given(st.lists(words, min_size=1), st.integers(1, 5), savings)
def test_pieces_of_lines_are_the_same_however_the_file_was_saved(lines, count, saving):
    assert cut(saved(lines, *saving), count=count) == grouped([it + b"\n" for it in lines], count)


@settings(derandomize=True)
@given(st.lists(st.integers(0, 3), min_size=1), st.integers(1, 4), savings)
def test_a_fasta_record_is_never_cut(lengths, count, saving):
    records = [b">id%d\n" % number + b"AC>GT\n" * length for number, length in enumerate(lengths)]
    data = saved(b"".join(records).splitlines(), *saving)
    assert cut(data, count=count, fasta=True) == grouped(records, count)


def test_pieces_larger_than_a_chunk_come_out_whole():
    lines = [b"%d" % number * 60 for number in range(9000)]
    data = saved(lines, b"\r\n", False, True)
    assert cut(data, count=5000) == grouped([line + b"\n" for line in lines], 5000)


def test_blank_lines_at_the_end_are_left_out():
    assert cut(b"a\n\nb\n\n \n", count=2) == [b"a\n\n", b"b\n"]


@pytest.mark.parametrize(
    ("data", "fasta", "advice"),
    [
        (gzip.compress(b"a\n", mtime=0), False, "Unpack it"),
        ("a\nb\n".encode("utf-16"), False, "UTF-8"),
        (b"a\rb\rc\r", False, "carriage returns"),
        (b"@read\nACGT\n", True, "not FASTA"),
    ],
)
def test_what_cannot_be_split_is_refused(data, fasta, advice):
    with pytest.raises(InvalidInput, match=advice):
        cut(data, count=1, fasta=fasta)
