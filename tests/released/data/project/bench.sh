echo "measurement" >> "$CALL_LOG"
grep -c step steps.txt
