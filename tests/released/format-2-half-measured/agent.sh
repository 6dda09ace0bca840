#!/bin/sh
echo right > app.txt
echo '{"usage": {"input": 100, "output": 10, "turns": 1}, "response": "Done."}'
