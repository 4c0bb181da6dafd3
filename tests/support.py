"""What many tests need."""

import asyncio
import inspect
import subprocess
import sys
import time
import urllib.request

import psutil

HTTP_SERVER = [sys.executable, "-m", "http.server", "{port}", "--bind", "{host}"]
SLEEP = ["sleep", "600"]
_COUNTS_TERMS = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("up")
signal.sigwait([signal.SIGTERM])
print("TERM")
while signal.sigtimedwait([signal.SIGTERM], 0.5):
    print("TERM")
"""
COUNTS_TERMS = [sys.executable, "-uc", _COUNTS_TERMS]


def eventually(condition, timeout=30):
    """Waits for the condition to give something truthy, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"never true: {_source(condition)} (last: {result!r})"
        time.sleep(0.02)
    return result


async def async_eventually(condition, timeout=30):
    """Like `eventually`, for a plain or async condition."""
    deadline = time.monotonic() + timeout
    while True:
        result = condition()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        assert time.monotonic() < deadline, f"never true: {_source(condition)} (last: {result!r})"
        await asyncio.sleep(0.02)


def fetch(address, path="/"):
    """The body of an HTTP answer, through no proxy."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{address}{path}", timeout=10) as response:
        return response.read().decode()


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def run_cli(service, *args, check=True, **options):
    done = subprocess.run(
        [sys.executable, "-m", "watchbill", *map(str, args)],
        **{"env": service.env, "capture_output": True, "text": True, "timeout": 90, **options},
    )
    assert "Traceback" not in str(done.stderr), done.stderr
    assert not check or done.returncode == 0, done.stderr
    return done


def _source(condition):
    try:
        return inspect.getsource(condition).strip()
    except (OSError, TypeError):
        return repr(condition)
