"""A real Apache Kafka node on loopback, which never outlives the process that started it."""

import fcntl
import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.tools.dev.kafka_jars import classpath, java
from supervisor_stream.tools.dev.kafka_jvm import ClassArchive, java_command, spawn

__all__ = ["HOST", "LocalKafka", "classpath", "free_port", "is_free", "java"]

HOST = "127.0.0.1"
# Any 16 bytes in base64. A local cluster never meets another, and its nodes must agree on this.
_CLUSTER_ID = "c3VwZXJ2aXNvci1sb2NhbA"
_READY = b"Kafka Server started"
_START_TIMEOUT_S = 180
# Longer than the wrapper takes to end a broker whose owner has died.
_LOCK_TIMEOUT_S = 20
_PROPERTIES = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    # A node starts and stops on a heartbeat, so a short interval speeds up both.
    "broker.heartbeat.interval.ms": 250,
    # How long a killed node keeps its partitions, and must wait before it can come back; the default is 9 s.
    "broker.session.timeout.ms": 5000,
    # The default of 128 MiB is allocated up front.
    "log.cleaner.dedupe.buffer.size": 16 << 20,
    # Each partition maps two index files of this size; the default is 10 MiB.
    "log.index.size.max.bytes": 1 << 20,
    "num.network.threads": 2,
    "num.io.threads": 4,
    "background.threads": 2,
}


def free_port() -> int:
    """A free loopback port below the range that outgoing connections use, so it stays free through a restart."""
    for port in random.SystemRandom().sample(range(15_000, 32_000), 200):
        if is_free(port) and _claim(port):
            return port
    raise SupervisorError(f"Found no free port on {HOST}.")


def _claim(port: int) -> bool:
    """Hold the UDP port of the same number, so that no process picks this one again before it is listened on."""
    claim = socket.socket(type=socket.SOCK_DGRAM)
    try:
        claim.bind((HOST, port))
    except OSError:
        claim.close()
        return False
    claim.detach()  # open until the process ends
    return True


def is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


class LocalKafka:
    """One KRaft node, with its data, settings and log in `data_dir`. The data survives a restart.

    `properties` add to the broker's settings or replace them. `full_speed` trades a quick start and a small
    footprint for the optimising compiler and a large heap, which benchmarks need.
    """

    def __init__(
        self,
        data_dir: Path | str,
        port: int | None = None,
        *,
        properties: Mapping[str, object] | None = None,
        full_speed: bool = False,
        advertised_port: int | None = None,
        format_options: Sequence[str] = (),
    ) -> None:
        if port is not None and not 0 <= port < 65_536:
            raise SupervisorError(f"{port} is not a port.", fix="choose one from 1024 to 65535")
        self.data_dir = Path(data_dir).absolute()
        self.port = port or free_port()
        self.advertised_port = advertised_port or self.port
        self.controller_port = free_port()
        self.properties = dict(properties or {})
        self.log_file = self.data_dir / "kafka.log"
        self._full_speed = full_speed
        self._format_options = list(format_options)
        self._wrapper: subprocess.Popen[bytes] | None = None
        self._archive: ClassArchive | None = None

    @property
    def broker(self) -> str:
        return f"{HOST}:{self.advertised_port}"

    @property
    def running(self) -> bool:
        return self._wrapper is not None and self._wrapper.poll() is None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self, *, wait: bool = True) -> Self:
        """Start the node unless it is running, and wait until it serves."""
        if not self.running:
            self.kill()
            try:
                self._launch()
            except OSError as error:
                raise SupervisorError(f"Cannot start Kafka in {self.data_dir}: {error.strerror}.") from error
        if wait:
            self._wait_until_ready()
            if self._archive:
                self._archive.build_if_missing()
        return self

    def stop(self) -> None:
        """Shut down cleanly; by force if that takes more than ten seconds."""
        if self._wrapper is not None and self.running:
            self._wrapper.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._wrapper.wait(_LOCK_TIMEOUT_S)
        self.kill()

    def kill(self) -> None:
        """`kill -9`, as in a crash."""
        if (wrapper := self._wrapper) is None:
            return
        self._wrapper = None
        if self._archive:
            self._archive.cancel()
        # A wrapper that ended by itself has already seen Java out, and its number may belong to another by now.
        if wrapper.returncode is None or wrapper.returncode < 0:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(wrapper.pid, signal.SIGKILL)
        wrapper.communicate()
        # Java is not our child. The lock that it inherited tells when it has gone.
        with suppress(FileNotFoundError), (self.data_dir / "lock").open("r+") as lock:
            if lock.read() == str(os.getpid()):
                lock.truncate(0)
                self._acquire(lock)

    def restart(self) -> None:
        self.stop()
        self.start()

    def _launch(self) -> None:
        jars = classpath()
        self.data_dir.mkdir(parents=True, exist_ok=True)
        with (self.data_dir / "lock").open("a+") as lock:
            self._acquire(lock)
            if not is_free(self.port):
                raise SupervisorError(
                    f"Kafka cannot listen on {HOST}:{self.port}: the port is taken.",
                    fix="stop the program that has it, or choose another port",
                )
            lock.truncate(0)
            lock.write(str(os.getpid()))
            lock.flush()
            settings = self._write_settings()
            if self.log_file.exists():
                self.log_file.replace(self.log_file.with_suffix(".log.1"))
            # Building the archive would disturb a benchmark.
            self._archive = None if self._full_speed else ClassArchive(jars, self.data_dir / "classes.txt")
            options = [self._archive.option] if self._archive else []
            command = java_command(jars, *options, full_speed=self._full_speed)
            if not (self.data_dir / "data" / "meta.properties").exists():
                tool = ["kafka.tools.StorageTool", "format", "-t", _CLUSTER_ID, "-c", settings, *self._format_options]
                self._run_to_end([*command, *tool], lock)
            self._wrapper = self._spawn([*command, "kafka.Kafka", settings], lock)

    def _acquire(self, lock: IO[str]) -> None:
        """Take the data directory. A broker whose owner has died is on its way out, so that is worth waiting for."""
        deadline = time.monotonic() + _LOCK_TIMEOUT_S
        while True:
            with suppress(BlockingIOError):
                return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            lock.seek(0)
            owner = lock.read()
            if _is_alive(owner) or time.monotonic() > deadline:
                raise SupervisorError(
                    f"Another Kafka is using {self.data_dir} (started by process {owner or 'unknown'}).",
                    fix="stop it, or choose another data directory",
                )
            time.sleep(0.02)

    def _write_settings(self) -> str:
        settings = {
            **_PROPERTIES,
            "node.id": 1,
            "log.dirs": self.data_dir / "data",
            "listeners": f"PLAINTEXT://{HOST}:{self.port},CONTROLLER://{HOST}:{self.controller_port}",
            "advertised.listeners": f"PLAINTEXT://{self.broker}",
            "controller.quorum.voters": f"1@{HOST}:{self.controller_port}",
            **self.properties,
        }
        file = self.data_dir / "server.properties"
        file.touch(0o600)
        file.write_text("".join(f"{key}={_escaped(value)}\n" for key, value in settings.items()), encoding="ascii")
        return str(file)

    def _spawn(self, command: list[str], lock: IO[str]) -> subprocess.Popen[bytes]:
        with self.log_file.open("ab") as log:
            return spawn(command, log, lock, self.data_dir)

    def _run_to_end(self, command: list[str], lock: IO[str]) -> None:
        with self._spawn(command, lock) as wrapper, suppress(subprocess.TimeoutExpired):
            if wrapper.wait(_START_TIMEOUT_S) == 0:
                return
        raise self._failure("could not prepare its data directory")

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_TIMEOUT_S
        try:
            while _READY not in self.log_file.read_bytes():
                if not self.running:
                    raise self._failure("stopped while starting")
                if time.monotonic() > deadline:
                    raise self._failure(f"did not start within {_START_TIMEOUT_S} s")
                time.sleep(0.05)
        except BaseException:
            self.kill()
            raise

    def _failure(self, what: str) -> SupervisorError:
        lines = [line for line in self.log_file.read_text(errors="replace").splitlines() if line[:1].strip()]
        causes = [line for line in lines if "Exception" in line] or lines or ["it logged nothing"]
        return SupervisorError(f"The local Kafka {what}: {causes[-1][:400]}", fix=f"see {self.log_file}")


def _is_alive(pid: str) -> bool:
    try:
        os.kill(int(pid), 0)
    except (ValueError, ProcessLookupError):
        return False
    except PermissionError:
        pass
    return True


def _escaped(value: object) -> str:
    """Java reads a properties file as Latin-1 with backslash escapes."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return "".join(
        c if " " <= c <= "~" and c != "\\" else "\\u" + c.encode("utf-16-be").hex(" ", 2).replace(" ", "\\u")
        for c in text
    )
