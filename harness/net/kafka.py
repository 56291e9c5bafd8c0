"""Send to Kafka through a helper process, because librdkafka would block every greenlet."""

import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

from harness import values
from harness.errors import Unavailable
from harness.values import Json

PATIENCE = 15  # seconds for a batch to be acknowledged
_FRAMING = 1000  # bytes of a message that are not its value


class Producer:
    def __init__(self, servers: str, topic: str, options: dict[str, Json]) -> None:
        self._topic = topic
        self._options = {"message.timeout.ms": PATIENCE * 1000, "log_level": 0, **options} | {
            "bootstrap.servers": servers,
            # Every replica has it, retries keep their order, and no message overtakes a lost one.
            "enable.idempotence": True,
            "enable.gapless.guarantee": True,
        }
        self.most_bytes = int(options.get("message.max.bytes", 1_000_000)) - _FRAMING
        self._helper: _Helper | None = None

    def send(self, messages: Sequence[tuple[str, bytes]]) -> None:
        """Keys and one-line values. Raises Unavailable unless the brokers have all of them."""
        try:
            self._helper = self._helper or _Helper()
            header = {"options": self._options, "topic": self._topic, "seconds": PATIENCE}
            header["keys"] = [key for key, _ in messages]
            error = self._helper.ask([values.encode(header), *(value for _, value in messages)])
        except (OSError, ValueError) as cause:
            error = f"the helper process has stopped answering ({type(cause).__name__})"
        if error:
            self.close()  # with whatever it still had queued
            raise Unavailable(f"Kafka didn't take the events: {error}")

    def close(self) -> None:
        if helper := self._helper:
            self._helper = None
            helper.stop()


class _Helper:
    """It ends when its input does, so it never outlives this process for long."""

    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()  # unlike a pipe, it has a timeout
        self._socket.settimeout(PATIENCE * 2)
        with theirs:
            theirs.setblocking(True)
            self._process = subprocess.Popen(  # noqa: S603 - our own module
                [sys.executable, "-P", "-m", f"{__name__}_helper"],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                start_new_session=True,  # Ctrl-C is for the worker, which stops gently
            )

    def ask(self, lines: list[bytes]) -> str:
        self._socket.sendall(b"\n".join([*lines, b""]))
        with self._socket.makefile("rb") as answers:
            return str(values.decode(answers.readline()))

    def stop(self) -> None:
        with suppress(OSError):
            self._process.kill()
        self._process.wait()
        self._socket.close()
