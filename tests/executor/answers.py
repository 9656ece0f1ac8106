import json


def plan(worker="worker"):
    return json.dumps({"schema": "plan/1", "worker": worker, "instructions": "Do it"})


def tool(name="add", version=1, **arguments):
    return {"name": name, "version": version, "arguments": arguments}


def work(*tools):
    return json.dumps({"schema": "work/1", "answer": "Done", "tools": tools})


def verdict(accept=True):
    return json.dumps({"schema": "verdict/1", "accept": accept, "reason": "Because"})
