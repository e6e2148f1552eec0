"""What a fire station's computer and a drone would do."""

import json
import math
import sys

HECTARES_EACH = 2

task = json.load(sys.stdin)
match sys.argv[1]:
    case "count":
        print(json.dumps({"available": 40}))
    case "measure":
        print(json.dumps({"hectares": 23.5}))
    case "call_out":
        needed = math.ceil(task["hectares"] / HECTARES_EACH)
        print(json.dumps({"called": min(needed, task["available"])}))
