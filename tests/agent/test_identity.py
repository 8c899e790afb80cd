import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

from ccs.agent.connection.identity import serve_identity
from ccs.rpc.certificates import new_authority, new_key


def test_a_host_vouches_for_its_users_while_a_file_system_hangs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # A socket's path must be short.
    key, recovered = new_key(), threading.Event()

    async def ask():
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(1))
        loop.run_in_executor(None, recovered.wait)
        server = asyncio.create_task(serve_identity("socket", lambda: (new_authority(key), key)))
        try:
            async with asyncio.timeout(60):
                while not (tmp_path / "socket").exists():
                    await asyncio.sleep(0.01)
                reader, writer = await asyncio.open_unix_connection("socket")
                answer = await reader.readline()
                writer.close()
                return answer
        finally:
            recovered.set()
            server.cancel()

    assert asyncio.run(ask()).startswith(b"token ")
