"""The flow in DBOS on SQLite. Takes runs as JSON lines on stdin. usage: dbos_sqlite.py DB_FILE"""

import json
import os
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from dbos import DBOS, SetWorkflowID

DB_FILE = sys.argv[1]
EFFECTS_FILE = os.environ.get("EFFECTS_FILE")

# DBOS sets no journal mode. WAL sticks to the file, and `synchronous` stays FULL.
with closing(sqlite3.connect(DB_FILE)) as db:
    db.execute("PRAGMA journal_mode=WAL")

DBOS(
    config={
        "name": "bench",
        "system_database_url": f"sqlite:///{DB_FILE}",
        "log_level": "ERROR",
        "enable_otlp": False,
    }
)


@DBOS.step()
def step(run_id: str, i: int) -> int:
    if EFFECTS_FILE:
        with open(EFFECTS_FILE, "a") as effects:
            effects.write(f"{run_id}:{i}\n")
    return i


@DBOS.workflow()
def flow(run_id: str, steps: int) -> int:
    return sum(step(run_id, i) for i in range(1, steps + 1))


def serve(run_id: str, steps: int) -> None:
    try:
        with SetWorkflowID(run_id):
            reply = {"id": run_id, "result": flow(run_id, steps)}
    except Exception as error:
        reply = {"id": run_id, "error": repr(error)}
    os.write(1, (json.dumps(reply) + "\n").encode())


DBOS.launch()
with ThreadPoolExecutor(64) as pool:
    for line in sys.stdin:
        request = json.loads(line)
        pool.submit(serve, request["id"], request["steps"])
