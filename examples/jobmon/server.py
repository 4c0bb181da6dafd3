"""A Jobmon server for trying things out: `server.py FOLDER`. It has no authentication.

It makes a SQLite database in FOLDER, and writes its URL to FOLDER/url once it can be called.
"""

import contextlib
import os
import secrets
import socket
import sqlite3
import sys
from pathlib import Path

folder = Path(sys.argv[1]).absolute()
os.environ["JOBMON__DB__SQLALCHEMY_DATABASE_URI"] = f"sqlite:///{folder}/jobmon.db"
os.environ["JOBMON__SESSION__SECRET_KEY"] = secrets.token_hex()
os.environ["JOBMON__OTLP__WEB_ENABLED"] = "false"


def main():
    # Jobmon reads its settings as it is imported.
    import uvicorn
    from jobmon.server.web.api import get_app
    from jobmon.server.web.db_admin import init_db

    init_db()
    with contextlib.closing(sqlite3.connect(folder / "jobmon.db")) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.executescript(Path(__file__).with_name("cluster.sql").read_text())
    server = uvicorn.Server(uvicorn.Config(get_app(["v2"]), log_level="warning"))
    listener = socket.create_server(("127.0.0.1", 0))
    (folder / "url").write_text(f"http://127.0.0.1:{listener.getsockname()[1]}")
    server.run([listener])


main()
