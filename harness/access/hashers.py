"""Django's password hash, off the thread that every run and request shares under gevent."""

import threading

from django.contrib.auth.hashers import PBKDF2PasswordHasher

from harness import threads

_turn = threading.Semaphore(1)  # a stream of guesses gets one core, and one thread of the pool


class Hasher(PBKDF2PasswordHasher):
    def encode(self, password: str, salt: str, iterations: int | None = None) -> str:
        encode = super().encode
        with _turn:
            return threads.aside(lambda: encode(password, salt, iterations))
