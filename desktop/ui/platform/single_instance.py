"""Allows one running instance for each data directory. A second launch activates the first instance."""

import hashlib
import os
from pathlib import Path

from PySide6.QtCore import QLockFile, QObject, QThread, Signal
lazy from PySide6.QtNetwork import QLocalServer, QLocalSocket

MAX_CONNECT_ATTEMPTS = 50  # 100 ms apart, because the first instance may not be listening yet


class SingleInstanceGuard(QObject):
    """Identifies the first instance with a lock file, and passes commands to it over a local socket."""

    activation_requested = Signal(str)

    def __init__(self, data_directory: Path) -> None:
        super().__init__()
        self._socket_name = f"sayso-{hashlib.sha256(os.fsencode(data_directory)).hexdigest()[:16]}"
        self._lock = QLockFile(str(data_directory / "window.lock"))
        self._lock.setStaleLockTime(0)

    def forward_to_running_instance(self, command: str) -> bool:
        """Send `command` to the running instance. Return False if none responds, so this process should run."""
        for _ in range(MAX_CONNECT_ATTEMPTS):
            if self._lock.tryLock(0) or self._lock.error() != QLockFile.LockError.LockFailedError:
                return False
            socket = QLocalSocket()
            socket.connectToServer(self._socket_name)
            if socket.waitForConnected(1000):
                socket.write(f"{command}\n".encode())
                socket.waitForBytesWritten(1000)
                return True
            QThread.msleep(100)
        return False

    def start_listening(self) -> None:
        """Emit `activation_requested` with each command that a later launch sends."""

        def accept_connection() -> None:
            socket = server.nextPendingConnection()
            socket.readyRead.connect(lambda: self.activation_requested.emit(socket.readLine().trimmed().toStdString()))
            socket.disconnected.connect(socket.deleteLater)

        server = QLocalServer(self)
        server.setSocketOptions(QLocalServer.SocketOption.UserAccessOption)
        QLocalServer.removeServer(self._socket_name)  # removes a stale socket left by a crash
        server.listen(self._socket_name)
        server.newConnection.connect(accept_connection)

    def release_lock(self) -> None:
        self._lock.unlock()
