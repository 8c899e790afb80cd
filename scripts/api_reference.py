"""Reads a set of proto descriptors with their comments, and writes their reference in Markdown."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence

from google.protobuf import descriptor_pb2 as pb

_PACKAGE = ".ccs.v1."
_Field = pb.FieldDescriptorProto
_File = pb.FileDescriptorProto
_Message = pb.DescriptorProto
_Path = tuple[int, ...]


def reference(files: Sequence[_File]) -> Iterator[str]:
    files = [file for file in files if f".{file.package}." == _PACKAGE]
    files.sort(key=lambda file: (_name(file) != "island.proto", file.name))
    yield "# The reference of ccs.v1\n"
    yield "`scripts/api` generates this page from `protos/`. Start with [the guide](api.md).\n"
    yield from _table(
        ("File", "Services"),
        (
            (_link(_name(file)), ", ".join(_link(service.name) for service in file.service))
            for file in files
        ),
    )
    for file in files:
        yield from _Chapter(file).lines()


class _Chapter:
    def __init__(self, file: _File) -> None:
        self._file = file
        self._comments = {
            tuple(place.path): (place.leading_comments + place.trailing_comments).rstrip()
            for place in file.source_code_info.location
        }

    def lines(self) -> Iterator[str]:
        file = self._file
        yield f"## {_name(file)}\n"
        if head := self._comments.get((_File.SYNTAX_FIELD_NUMBER,)):
            yield "\n".join(["```text", *(line[1:] for line in head.split("\n")), "```\n"])
        for index, service in enumerate(file.service):
            yield from self._service(service, (_File.SERVICE_FIELD_NUMBER, index))
        for index, message in enumerate(file.message_type):
            yield from self._message(message, (_File.MESSAGE_TYPE_FIELD_NUMBER, index))
        for index, enum in enumerate(file.enum_type):
            yield from self._enum(enum, (_File.ENUM_TYPE_FIELD_NUMBER, index))

    def _service(self, service: pb.ServiceDescriptorProto, path: _Path) -> Iterator[str]:
        rows = (
            (
                f"`{call.name}`",
                "stream of " * call.client_streaming + _named(call.input_type),
                "stream of " * call.server_streaming + _named(call.output_type),
                self._text((*path, service.METHOD_FIELD_NUMBER, index)),
            )
            for index, call in enumerate(service.method)
        )
        yield from self._heading(service.name, path)
        yield from _table(("Call", "Takes", "Returns", "Notes"), rows)

    def _message(self, message: _Message, path: _Path, outer: str = "") -> Iterator[str]:
        rows = [
            (
                f"`{field.name}`",
                str(field.number),
                _type(field, message),
                self._text((*path, _Message.FIELD_FIELD_NUMBER, index)),
            )
            for index, field in enumerate(message.field)
        ]
        name = outer + message.name
        yield from self._heading(name, path)
        yield from _table(("Field", "No.", "Type", "Notes"), rows) if rows else ["No fields.\n"]
        for index, inner in enumerate(message.nested_type):
            if not inner.options.map_entry:
                place = (*path, _Message.NESTED_TYPE_FIELD_NUMBER, index)
                yield from self._message(inner, place, f"{name}.")
        for index, enum in enumerate(message.enum_type):
            yield from self._enum(enum, (*path, _Message.ENUM_TYPE_FIELD_NUMBER, index), f"{name}.")

    def _enum(self, enum: pb.EnumDescriptorProto, path: _Path, outer: str = "") -> Iterator[str]:
        rows = (
            (f"`{it.name}`", str(it.number), self._text((*path, enum.VALUE_FIELD_NUMBER, index)))
            for index, it in enumerate(enum.value)
        )
        yield from self._heading(outer + enum.name, path)
        yield from _table(("Value", "No.", "Notes"), rows)

    def _heading(self, name: str, path: _Path) -> Iterator[str]:
        yield f"### {name}\n"
        if text := self._text(path):
            yield f"{text}\n"

    def _text(self, path: _Path) -> str:
        text = " ".join(self._comments.get(path, "").split())
        # In `code`, only the bar that would end a table's cell needs escaping.
        return re.sub(
            r"`[^`]*`|[<*|\[]",
            lambda it: it[0].replace("|", r"\|") if len(it[0]) > 1 else f"\\{it[0]}",
            text,
        )


def _type(field: _Field, message: _Message) -> str:
    for inner in message.nested_type:
        if inner.options.map_entry and field.type_name.endswith(f".{inner.name}"):
            return "map of {} to {}".format(*(_type(it, inner) for it in inner.field))
    scalar = _Field.Type.Name(field.type).removeprefix("TYPE_").lower()
    name = _named(field.type_name) if field.type_name else scalar
    if field.label == _Field.LABEL_REPEATED:
        return f"repeated {name}"
    if field.proto3_optional:
        return f"optional {name}"
    if field.HasField("oneof_index"):
        return f"{name}, one of `{message.oneof_decl[field.oneof_index].name}`"
    return name


def _named(type: str) -> str:
    return _link(type.removeprefix(_PACKAGE)) if type.startswith(_PACKAGE) else type[1:]


def _name(file: _File) -> str:
    return file.name.rpartition("/")[2]


def _link(heading: str) -> str:
    return f"[{heading}](#{heading.lower().replace('.', '')})"


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    yield f"| {' | '.join(heads)} |\n{'|---' * len(heads)}|"
    yield from (f"| {' | '.join(row)} |" for row in rows)
    yield ""


if __name__ == "__main__":
    descriptors = pb.FileDescriptorSet.FromString(sys.stdin.buffer.read())
    print("\n".join(reference(descriptors.file)).rstrip())
