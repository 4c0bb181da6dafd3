"""Calls a URL from three threads, and prints each answer. It ends at the first that fails."""

import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen


def call(url):
    with urlopen(url, timeout=60) as answer:
        return answer.read().decode()


with ThreadPoolExecutor(3) as threads:
    while True:
        for text in threads.map(call, [sys.argv[1]] * 3):
            print(text, end="", flush=True)
