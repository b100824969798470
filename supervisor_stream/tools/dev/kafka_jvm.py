"""How the local Kafka's Java runtime is started and tuned."""

import fcntl
import hashlib
import os
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from supervisor_stream.tools.dev.end_with_parent import end_with_parent
from supervisor_stream.tools.dev.kafka_jars import cache_dir, java

_ALWAYS = (
    "-XX:-UsePerfData",
    "--enable-native-access=ALL-UNNAMED",
    "--sun-misc-unsafe-memory-access=allow",
    "-Djava.awt.headless=true",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
    # This logger says when the node is ready.
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
)
_QUICK = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xms128m", "-Xmx1g")
_FULL_SPEED = ("-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-Xms1g", "-Xmx2g")
_BUILD_TIMEOUT_S = 600


def java_command(classpath: str, *options: str, full_speed: bool = False) -> list[str]:
    return [str(java()), *_ALWAYS, *(_FULL_SPEED if full_speed else _QUICK), *options, "-cp", classpath]


def spawn(command: Sequence[str], log: IO[bytes], lock: IO[str], cwd: Path) -> subprocess.Popen[bytes]:
    """Run a command that ends when this process does, and that holds `lock` for as long as it runs."""
    return subprocess.Popen(
        end_with_parent(*command),
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        cwd=cwd,
        pass_fds=[lock.fileno()],
        # Ctrl-C must reach only our caller, which stops Kafka's clients first.
        start_new_session=True,
    )


class ClassArchive:
    """Kafka's classes, parsed and verified once (Java's class-data sharing), which more than halves a start.

    A node that finds no archive lists the classes that it loads, and the archive is built from that list in
    the background while the node runs. It is only a speed-up: if building fails, a later node tries again.
    """

    def __init__(self, classpath: str, class_list: Path) -> None:
        # Java refuses an archive once the runtime or a jar has been touched.
        files = [str(java()), *classpath.split(os.pathsep)]
        stamp = hashlib.sha256(repr([(file, os.stat(file).st_mtime_ns) for file in files]).encode()).hexdigest()
        self._file = cache_dir() / f"classes-{stamp[:16]}.jsa"
        self._classpath = classpath
        self._class_list = class_list
        self._wanted = not self._file.exists()
        self._builder: subprocess.Popen[bytes] | None = None

    @property
    def option(self) -> str:
        return f"-XX:DumpLoadedClassList={self._class_list}" if self._wanted else f"-XX:SharedArchiveFile={self._file}"

    def build_if_missing(self) -> None:
        if not self._wanted or self._builder or self._file.exists():
            return
        directory = self._file.parent
        with suppress(OSError), (directory / "classes.lock").open("w") as lock, open(os.devnull, "wb") as nowhere:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The node is still writing its list, so the last line may be cut short.
            (directory / "classes.txt").write_bytes(self._class_list.read_bytes().rpartition(b"\n")[0])
            part = directory / f"classes-{os.getpid()}.part"
            options = ("-Xshare:dump", "-XX:SharedClassListFile=classes.txt", f"-XX:SharedArchiveFile={part}")
            self._builder = spawn(java_command(self._classpath, *options), nowhere, lock, directory)
            threading.Thread(target=self._keep, args=(self._builder, part), daemon=True).start()

    def cancel(self) -> None:
        if self._builder:
            self._builder.terminate()
            self._builder.wait()

    def _keep(self, builder: subprocess.Popen[bytes], part: Path) -> None:
        with builder, suppress(OSError, subprocess.TimeoutExpired):
            if builder.wait(_BUILD_TIMEOUT_S) == 0:
                # Each is 60 MB, and every reinstall of Java makes another. Keep a few, for other environments.
                for old in sorted(self._file.parent.glob("*.jsa"), key=lambda file: file.stat().st_mtime)[:-2]:
                    old.unlink()
                part.replace(self._file)
            part.unlink(missing_ok=True)
