"""Counters over HTTP: POST /NAME adds one, and GET / gives all.

    counter.py HOST PORT [DATABASE]

Without a database it starts empty each time, and its cursor runs it. With one, it keeps its
position with its counts, for `--position-path /position`.
"""

import json
import sqlite3
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

host, port, *path = sys.argv[1:]
store = sqlite3.connect(path[0] if path else ":memory:", check_same_thread=False)
store.executescript("""
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL; -- What a power cut takes, the log gives back.
    CREATE TABLE IF NOT EXISTS counts (name TEXT PRIMARY KEY, count INTEGER);
    CREATE TABLE IF NOT EXISTS position AS SELECT '0' AS text;
""")
turn = threading.Lock()


class Counters(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with turn, store:
            (position,) = store.execute("SELECT text FROM position").fetchone()
            if self.path == "/position" and "Lebre-After" not in self.headers:
                status, body = 200, position
            elif self.headers.get("Lebre-After", position) != position:
                status, body = 421, ""
            else:
                position = self.headers.get("Lebre-Position", position)
                store.execute("UPDATE position SET text = ?", (position,))
                status, body = 200, json.dumps(self.apply())
        self.send_response(status)
        self.send_header("Lebre-Position", position)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def do_POST(self) -> None:
        self.do_GET()

    def apply(self) -> object:
        if self.command == "GET":
            return dict(store.execute("SELECT * FROM counts ORDER BY name"))
        add = "INSERT INTO counts VALUES (?, 1) ON CONFLICT DO UPDATE SET count = count + 1"
        return store.execute(f"{add} RETURNING count", (self.path[1:],)).fetchall()[0][0]

    def log_message(self, *_: object) -> None:
        pass


ThreadingHTTPServer((host, int(port)), Counters).serve_forever()
