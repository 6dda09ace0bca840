#!/bin/sh
if grep -q note.txt "$1"; then noted=true; else noted=false; fi
echo "{\"metrics\": {\"noted\": $noted}}"
