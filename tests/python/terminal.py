"""Runs the program as a person at a terminal, or a script, does."""

import os
import pty
import select
import subprocess
from contextlib import suppress

PATIENCE = 60


class Cli:
    def __init__(self, lode):
        self.lode = lode

    def run(self, *words, status=0):
        command = [self.lode, *map(str, words)]
        options = dict(stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE)
        result = subprocess.run(command, **options)
        assert result.returncode == status, result.stderr
        return result

    def __call__(self, *words):
        """The standard output of a call that succeeds."""
        return self.run(*words).stdout

    def fails(self, *words, status=1):
        """The one error of a call that fails."""
        _, message = self.run(*words, status=status).stderr.split("error: ")
        return message


class Terminal:
    """A process whose controlling terminal the test reads and types at."""

    def __init__(self, *command):
        self.keyboard, screen = pty.openpty()
        streams = dict(stdin=screen, stdout=screen, stderr=screen)
        self.process = subprocess.Popen(["setsid", "--ctty", *map(str, command)], **streams)
        os.close(screen)
        self.unread = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)

    def read(self):
        """False once the process has closed the terminal."""
        assert select.select([self.keyboard], [], [], PATIENCE)[0], self.unread
        with suppress(OSError):
            self.unread += os.read(self.keyboard, 1 << 16)
            return True
        return False

    def expect(self, text):
        """Returns what came before it."""
        while text.encode() not in self.unread:
            assert self.read(), self.unread
        before, self.unread = self.unread.split(text.encode(), 1)
        return before.decode(errors="replace")

    def answer(self, text, keys):
        self.expect(text)
        os.write(self.keyboard, keys.encode())

    def status(self):
        while self.read():
            pass
        return self.process.wait(PATIENCE)
