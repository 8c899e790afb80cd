"""An executor's calls and results as files, and the job that turns one into the other.

Unpickling runs code, and the directory is on a shared filesystem. So each file is signed, together
with its name, by a secret that only the executor and its jobs have. No other file is unpickled.
"""

import hmac
import os
import pickle
import sys
import traceback
from pathlib import Path
from typing import Any

from ccs.model.errors import CcsError

SECRET = "CCS_EXECUTOR_SECRET"
_SIGNATURE_BYTES = 32


class RemoteTraceback(Exception):
    """The cause of an exception from a job, which carries the job's traceback."""


def pack(value: object) -> bytes:
    import cloudpickle  # type: ignore[import-untyped]  # It is an extra.

    return bytes(cloudpickle.dumps(value))


def write(path: Path, secret: str, data: bytes) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(_signature(path, secret, data))
        file.write(data)


def read(path: Path, secret: str) -> Any:
    with open(path, "rb") as file:
        signature, data = file.read(_SIGNATURE_BYTES), file.read()
    if not hmac.compare_digest(signature, _signature(path, secret, data)):
        raise CcsError(f"{path} is damaged, or someone else wrote it. It was not unpickled.")
    return pickle.loads(data)


def unpack_result(path: Path, secret: str) -> tuple[Any, BaseException | None]:
    packed, trace = read(path, secret)
    if trace is None:
        return pickle.loads(packed), None
    try:
        error = pickle.loads(packed)
    except Exception:  # For example, its __init__ takes other arguments than it passes on.
        error = CcsError(trace.rstrip().rpartition("\n")[2])
    error.__cause__ = RemoteTraceback(f"\n{trace}")
    return None, error


def _signature(path: Path, secret: str, data: bytes) -> bytes:
    signer = hmac.new(secret.encode(), os.fsencode(path.name) + b"\0", "sha256")
    signer.update(data)
    return signer.digest()


def _main(call: Path) -> int:
    secret = os.environ.pop(SECRET)
    sys.path[:], packed = read(call, secret)
    try:
        function, arguments, keywords = pickle.loads(packed)
        result, trace = pack(function(*arguments, **keywords)), None
    except BaseException as error:
        trace = traceback.format_exc()
        print(trace, end="", file=sys.stderr)
        try:
            result = pack(error)
        except Exception:
            result = b""
    write(call.with_suffix(".result"), secret, pickle.dumps((result, trace)))
    return 0 if trace is None else 1


if __name__ == "__main__":
    sys.exit(_main(Path(sys.argv[1])))
