"""The config's [mail], [hook], [metrics], [idle_gpus] and [history]."""

import ipaddress
import os
import re
import ssl
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from ccs.config.values import Duration, Table, script_path, suggestion
from ccs.model.errors import InvalidInput
from ccs.model.operations import IDLE_GPU, Hook, IdleGpus, Mail, Metrics, Security
from ccs.model.terms import OCCASIONS

_MAIL_PORTS = {Security.NONE: 25, Security.STARTTLS: 587, Security.TLS: 465}


def _occasion(word: str) -> str:
    if word not in (known := (*OCCASIONS, IDLE_GPU)):
        raise InvalidInput(f"{word!r} is unknown. {suggestion(word, known)}")
    return word


def _like(pattern: str, example: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise InvalidInput(f'Write it like "{example}".')
        return text

    return AfterValidator(check)


_NAME = r"[\w-]{1,63}(\.[\w-]{1,63})*\.?"
Occasions = list[Annotated[str, AfterValidator(_occasion)]]
Host = Annotated[str, _like(rf"{_NAME}|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*", "example.org")]
Port = Annotated[int, Field(ge=1, le=65535)]


class MailTable(Table):
    host: Host = "localhost"
    port: Port | None = None
    sender: Annotated[str, _like(rf"[\w.+-]+@{_NAME}", "ccs@example.org")]
    domain: Annotated[str, _like(_NAME, "example.org")] | None = None
    security: Security | None = Field(default=None, strict=False)
    user: Annotated[str, _like(r"[ -~]+", "ccs")] | None = None
    password_file: str | None = None
    always: Occasions = Field(default=["broken-promise"])

    def read(self, directory: Path) -> Mail:
        is_local = _is_loopback(self.host)
        security = self.security or (Security.NONE if is_local else Security.STARTTLS)
        if bool(self.user) != bool(self.password_file):
            raise InvalidInput("mail: Give both user and password_file, or neither.")
        if self.user and security is Security.NONE and not is_local:
            raise InvalidInput('mail: A password needs security = "starttls" or "tls".')
        return Mail(
            self.host,
            self.port or _MAIL_PORTS[security],
            self.sender,
            security,
            self.domain,
            self.user,
            self.password_file and _secret(self.password_file, "mail.password_file", directory),
            frozenset(self.always),
        )


class HookTable(Table):
    script: str = Field(min_length=1)
    on: Occasions = Field(default=list(OCCASIONS))
    time: Duration = 30

    def read(self, directory: Path) -> Hook:
        script = script_path(self.script, "hook.script", directory)
        if not os.access(script, os.X_OK):
            raise InvalidInput(f"hook.script: It cannot be run. Try: chmod +x {script}")
        return Hook(script, frozenset(self.on), self.time)


class MetricsTable(Table):
    host: Host = "127.0.0.1"
    port: Port
    certificate: str | None = None
    key: str | None = None

    def read(self, directory: Path) -> Metrics:
        if not (self.certificate or self.key) and _is_loopback(self.host):
            return Metrics(self.host, self.port)
        if not (self.certificate and self.key):
            raise InvalidInput(
                "metrics: Give both certificate and key. "
                "Only on loopback can metrics do without TLS."
            )
        certificate = str(directory / os.path.expanduser(self.certificate))
        key = _secret(self.key, "metrics.key", directory)
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
        except OSError as error:
            raise InvalidInput(
                f"metrics: {certificate} and {key} must be a certificate and its key, "
                f"in PEM and without a passphrase ({error.strerror})."
            ) from None
        return Metrics(self.host, self.port, certificate, key)


class HistoryTable(Table, place="in [history]"):
    keep: Duration | None = None


class IdleGpusTable(Table, place="in [idle_gpus]"):
    tell_after: Duration | None = None
    end_after: Duration | None = None

    def read(self) -> IdleGpus:
        usual, end = IdleGpus().tell_after, self.end_after
        tell = self.tell_after or (min(usual, max(end // 2, 1)) if end else usual)
        if end and end <= tell:
            raise InvalidInput(
                "idle_gpus.end_after: It must be longer than tell_after, "
                "so that the owner is warned first."
            )
        return IdleGpus(tell, end)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _secret(name: str, key: str, directory: Path) -> str:
    path = directory / os.path.expanduser(name)
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        raise InvalidInput(f"{key}: There is no readable file {path}.")
    if path.stat().st_mode & 0o007:
        raise InvalidInput(f"{key}: It is open to all users. Run: chmod 600 {path}")
    return str(path)
