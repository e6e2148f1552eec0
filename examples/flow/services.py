"""The examples' services. Each reads one JSON object, and prints one."""

import json
import random
import sys
from collections.abc import Callable
from typing import Any

SERVICES: dict[str, Callable[..., dict[str, Any]]] = {
    "draw": lambda: {"value": random.randint(1, 9)},
    "add": lambda a, b: {"sum": a + b},
    "square": lambda value: {"value": value * value},
    "thermometer": lambda boiler: {"temperature": round(random.uniform(400, 600), 1)},
    "record": lambda boiler, temperature: {"line": f"{boiler},{temperature}"},
    "alarm": lambda boiler, temperature: {"message": f"{boiler} is at {temperature}"},
}

json.dump(SERVICES[sys.argv[1]](**json.load(sys.stdin)), sys.stdout)
