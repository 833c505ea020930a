# Answers by the workflow's own line of the prompt, and notes that line in $CALL_LOG.
verbs='Approve|Create|Define|Delete|Extend|List|Look|Name|Quote|Read|Refute|Review|Shorten|Sum|Vote'
prompt=$(grep -E "^($verbs)")
printf '%s\n' "$prompt" >> "$CALL_LOG"

case "$prompt" in
"Review src/app.py")
    echo '[{"severity": "high", "file": "src/app.py", "line": 3, "title": "SQL injection"},
           {"severity": "low", "file": "src/app.py", "line": 3, "title": "Selects every column"}]' ;;
"Review src/util.py")
    echo '[{"severity": "medium", "file": "src/util.py", "line": 2, "title": "Divides by zero"},
           {"severity": "info", "file": "src/util.py", "title": "No docstring"}]' ;;
"Refute: "*) echo '{"reason": "It is so.", "real": true}' ;;
"List the terms of "*) echo '{"terms": ["cache"]}' ;;
"Approve README.txt") echo false ;;
"Approve "*) echo true ;;
"Name the token") echo "It is $DEPLOY_TOKEN." ;;
"Vote" | "Define "*)
    # No two of these answers are alike.
    number=1
    until mkdir "$CALL_LOG.$number" 2> /dev/null; do number=$((number + 1)); done
    echo "answer $number" ;;
"Create "*) echo "created" >> "${prompt#Create }"; echo "Created it." ;;
"Extend "*) echo "one more line" >> "${prompt#Extend }"; echo "Extended it." ;;
"Delete "*) rm "${prompt#Delete }"; echo "Deleted it." ;;
"Quote "*) cat "${prompt#Quote }" ;;
"Shorten, round 2"*) echo step >> steps.txt; echo "Added a step." ;;
"Shorten, "*) rest=$(sed 1d steps.txt); echo "$rest" > steps.txt; echo "Dropped a step." ;;
*) echo "Café ✓: $prompt" ;;
esac
