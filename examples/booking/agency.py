"""A travel agency whose ledger takes each call once, however often the call is made."""

import json
import os
import sqlite3
import sys

FOR_GOOD = 65

ledger = sqlite3.connect("ledger.db")
ledger.execute("CREATE TABLE IF NOT EXISTS ledger (key TEXT UNIQUE, line TEXT)")


def enter(line: str) -> None:
    key = os.environ["LEBRE_IDEMPOTENCY_KEY"]
    with ledger:
        ledger.execute("INSERT OR IGNORE INTO ledger VALUES (?, ?)", (key, line))


match sys.argv[1]:
    case "book":
        booking = "{what} for {traveller}".format_map(json.load(sys.stdin))
        enter(f"booked {booking}")
        print(json.dumps({"booking": booking}))
    case "cancel":
        enter("cancelled {booking}".format_map(json.load(sys.stdin)))
    case "pay":
        if json.load(sys.stdin)["card"] == "expired":
            print("the card has expired", file=sys.stderr)
            sys.exit(FOR_GOOD)
        enter("paid")
        print(json.dumps({"receipt": os.environ["LEBRE_INSTANCE"]}))
    case "ledger":
        for (line,) in ledger.execute("SELECT line FROM ledger ORDER BY rowid"):
            print(line)
