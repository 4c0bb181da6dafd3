"""Runs Python code as if on Windows or macOS, as far as watchbill's own modules can tell.

Usage: python not_linux.py PLATFORM CODE [ARGUMENT...]. Libraries still see Linux. What either
system lacks is missing for both.
"""

import builtins
import re
import sys
import types

_MISSING_MODULES = {"fcntl", "grp", "pty", "pwd", "resource", "syslog", "termios", "tty", "uvloop"}
_MISSING_NAMES = {
    "os": r"fork|uname|killpg|[gs]et(e?[ug]id|sid|pg.*)|wait(id|3|4)|(sched|pidfd|memfd)_.*|pipe2"
    r"|register_at_fork|mkfifo|chown|sysconf|W[A-Z]+|O_(NOFOLLOW|CLOEXEC|NONBLOCK|PATH)",
    "signal": r"SIG(?!(INT|TERM|ABRT|_DFL|_IGN)$).*|pthread_.*|sig.*wait.*|alarm|setitimer",
    "socket": r"AF_(UNIX|NETLINK)|SO_(PEERCRED|REUSEPORT)",
    "select": r"e?poll",
    "ctypes": r"CDLL",
    "sys": r"",
}
_import = builtins.__import__


class _Without(types.ModuleType):
    def __getattr__(self, name):
        if re.fullmatch(_MISSING_NAMES[self.__name__], name):
            raise AttributeError(f"{self.__name__}.{name} is not on every system")
        if (self.__name__, name) == ("sys", "platform"):
            return PLATFORM
        return getattr(sys.modules[self.__name__], name)


def _import_elsewhere(name, globals=None, locals=None, fromlist=(), level=0):
    if (globals or {}).get("__name__", "").startswith("watchbill"):
        if name in _MISSING_MODULES:
            raise ImportError(f"{globals['__name__']} imports {name}, which Windows lacks")
        if name in _MISSING_NAMES:
            return _Without(name)
    return _import(name, globals, locals, fromlist, level)


if __name__ == "__main__":
    PLATFORM, code = sys.argv.pop(1), sys.argv.pop(1)
    del sys.path[0]
    builtins.__import__ = _import_elsewhere
    exec(code)
