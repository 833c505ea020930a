"""Answers the prompts of review_codebase.py with ruff. No model is involved.

As the reviewer it reports ruff's bug and security rules, whatever `noqa` comments say. As the
sceptic it refutes those that the code's author has silenced with one.
"""

import json
import re
import subprocess
import sys

from ruff.__main__ import find_ruff_bin

# By the start of the rule's code; the first that fits decides.
SEVERITIES = {
    "high": ("F82", "F50", "F63", "F70", "PLE", "B002", "B012", "S102", "S307", "S602", "S608"),
    "medium": ("B", "S", "F811", "E722", "PLW0120", "PLW0177", "DTZ"),
    "low": ("F841", "PLW2901", "PLW0603", "PLW1510"),
}
NOT_DEFECTS = "S101,S311,S603,S607,S404,B008,B009,B010,B028"


def check(file, *options):
    rules = ",".join(code for codes in SEVERITIES.values() for code in codes)
    command = [find_ruff_bin(), "check", "--isolated", "--no-cache", "--exit-zero", *options]
    command += ["--target-version=py313", "--output-format=json"]
    command += [f"--select={rules}", f"--ignore={NOT_DEFECTS}", "--", file]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def finding(file, problem):
    code = problem["code"] or "syntax"
    fitting = (severity for severity, codes in SEVERITIES.items() if code.startswith(codes))
    return {
        "severity": next(fitting, "high"),
        "file": file,
        "line": problem["location"]["row"],
        "title": f"{code}: {problem['message']}",
        "description": f"Found by ruff. {problem['url'] or ''}".strip(),
        "suggestion": (problem["fix"] or {}).get("message") or "",
    }


def answer(prompt):
    if claim := re.search(r"^Claim: (.*)$", prompt, re.M):
        claimed = json.loads(claim[1])
        standing = [finding(claimed["file"], problem) for problem in check(claimed["file"])]
        if claimed in standing:
            return {"real": True, "reason": "ruff reports it, and no comment silences it"}
        return {"real": False, "reason": "a noqa comment says that it is intended"}
    if file := re.search(r"^File: (.*)$", prompt, re.M):
        return [finding(file[1], problem) for problem in check(file[1], "--ignore-noqa")]
    sys.exit("the ruff agent only knows the prompts of review_codebase.py")


print(json.dumps(answer(sys.stdin.buffer.read().decode("utf-8"))))
