#!/bin/sh
echo 'a = 2' > app.txt
if [ -e AGENTS.md ]; then echo 'Done.' > note.txt; fi
echo '{"usage": {"input": 100, "output": 10, "turns": 1}, "response": "Done."}'
