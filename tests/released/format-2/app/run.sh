#!/bin/sh
# Each file of tests/ is a test, and holds a line that app.txt must have.
for test in tests/*; do
  if grep -qf "$test" app.txt; then outcome=; else outcome='<failure/>'; fi
  echo "<testcase name=\"$test\">$outcome</testcase>"
done | { echo '<testsuite>'; cat; echo '</testsuite>'; } > "$1"
