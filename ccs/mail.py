"""Sends one mail through the island's mail server."""

import re
import smtplib
import ssl
from contextlib import closing, suppress
from email.header import Header
from email.mime.text import MIMEText
from email.utils import formatdate, make_msgid

from ccs.config.text import read_text
from ccs.model.errors import InvalidInput, Refused, Unreachable
from ccs.model.machine import Island
from ccs.model.operations import Mail, Security

_TIMEOUT_SECONDS = 20
_ADDRESS = re.compile(r"[\w.+=%'$-]+(@[\w.-]+)?", re.ASCII)


def send(island: Island, to: str, subject: str, text: str) -> None:
    """`to` is a user or an address. Unreachable is worth another try later, and Refused is not."""
    settings = island.operations.mail
    if settings is None:
        raise Refused("The island has no mail server. Its config needs [mail].")
    if not _ADDRESS.fullmatch(to):
        raise Refused(f"{to!r} is no mail address. Name one with --mail.")
    if settings.domain and "@" not in to:
        to = f"{to}@{settings.domain}"
    try:
        with closing(_connect(settings)) as server:
            _sign_in(server, settings)
            server.sendmail(settings.sender, [to], _message(settings.sender, to, subject, text))
            with suppress(OSError):  # It has been accepted.
                server.quit()
    except smtplib.SMTPRecipientsRefused as error:
        raise _refusal(to, *next(iter(error.recipients.values()))) from error
    except smtplib.SMTPDataError as error:
        raise _refusal(to, error.smtp_code, error.smtp_error) from error
    except (OSError, UnicodeError) as error:
        raise Unreachable(
            f"The mail server {settings.host}:{settings.port} cannot be used: {error}."
        ) from error


def _connect(settings: Mail) -> smtplib.SMTP:
    if settings.security is Security.TLS:
        tls = ssl.create_default_context()
        return smtplib.SMTP_SSL(settings.host, settings.port, timeout=_TIMEOUT_SECONDS, context=tls)
    return smtplib.SMTP(settings.host, settings.port, timeout=_TIMEOUT_SECONDS)


def _sign_in(server: smtplib.SMTP, settings: Mail) -> None:
    if settings.security is Security.STARTTLS:
        server.starttls(context=ssl.create_default_context())
    if settings.user and settings.password_file:
        try:
            password = read_text(settings.password_file, most_mib=1).strip()
        except InvalidInput as error:
            raise Unreachable(f"The password in {settings.password_file}: {error}") from None
        server.login(settings.user, password)


def _message(sender: str, to: str, subject: str, text: str) -> str:
    message = MIMEText(_printable(text, keep="\n\t"), _charset="utf-8")
    message["From"], message["To"] = sender, to
    subject = _printable(subject)
    # What only looks like an encoded word must be encoded, or a reader would decode it.
    is_plain = subject.isascii() and "=?" not in subject
    message["Subject"] = Header(subject, "us-ascii" if is_plain else "utf-8").encode()
    message["Date"] = formatdate(localtime=True)
    message["Message-ID"] = make_msgid(domain=sender.partition("@")[2])
    message["Auto-Submitted"] = "auto-generated"
    return message.as_string()


def _printable(text: str, keep: str = "") -> str:
    return "".join(c if c.isprintable() or c in keep else " " for c in text)


def _refusal(to: str, code: int, answer: bytes | str) -> Refused | Unreachable:
    text = answer.decode(errors="replace") if isinstance(answer, bytes) else answer
    kind = Refused if code >= 500 else Unreachable
    return kind(f"The mail server did not take the mail to {to}: {code} {text}.")
