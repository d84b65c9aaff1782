"""A Redis on a loopback port that keeps nothing on disk unless it is told to."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import redis

from bulkheads_operator.sandbox.ports import HOST, reserved_port
from bulkheads_operator.sandbox.process import Process
from bulkheads_operator.sandbox.programs import REDIS, Program


class RedisServer(Process):
    """Keeps its port for the whole `with` block, over any restarts. `config` holds lines of redis.conf."""

    host = HOST
    port: int

    def __init__(self, directory: Path, *, build: Program = REDIS, config: Sequence[str] = ()) -> None:
        super().__init__("redis", [build.path(), "redis.conf"], directory, is_ready=self._answers)
        self._extra_config = list(config)
        self._ports = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as self._ports:
            self.port = self._ports.enter_context(reserved_port())
            self.directory.mkdir(parents=True, exist_ok=True)
            lines = [*self._config(), *self._extra_config, ""]
            (self.directory / "redis.conf").write_text("\n".join(lines))
            self.start()
            self._ports = self._ports.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._ports:
            self.kill()

    @property
    def url(self) -> str:
        return f"redis://{self.host}:{self.port}/0"

    def client(self, **options: Any) -> redis.Redis:
        """A new redis-py client, for the caller to close."""
        return redis.Redis.from_url(self.url, **options)

    def _config(self) -> list[str]:
        return [f"bind {self.host}", f"port {self.port}", 'save ""']

    def _answers(self) -> bool:
        try:
            with self.client(socket_timeout=5) as client:
                client.ping()
        except redis.AuthenticationError, redis.ResponseError:
            pass  # a refusal is an answer: the configuration may lock the default user out
        except redis.ConnectionError, redis.TimeoutError:
            return False
        return True
