"""Named server-sent events, which the Messages and Responses protocols share."""

import json


def event(kind: str, **fields: object) -> str:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"
