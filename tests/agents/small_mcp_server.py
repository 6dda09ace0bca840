"""An MCP server on standard input and output, with one tool."""

import json
import sys

for line in sys.stdin:
    asked = json.loads(line)
    if asked.get("method") == "initialize":
        about = {"name": "ours", "version": "1"}
        version = asked["params"]["protocolVersion"]
        answer = {"result": {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": about}}
    elif asked.get("method") == "tools/list":
        tool = {"name": "MARK", "description": "MARK", "inputSchema": {"type": "object", "properties": {}}}
        answer = {"result": {"tools": [tool]}}
    else:
        answer = {"error": {"code": -32601, "message": "Unknown method"}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
