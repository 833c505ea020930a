"""Calls that only read."""

import os
import time

from pydantic import BaseModel

from pytest_dynworkflow import Finding, Results, each, files, gather, once, parallel

TERMS = {
    "type": "object",
    "properties": {"terms": {"type": "array", "items": {"type": "string"}}},
    "required": ["terms"],
}


class Verdict(BaseModel):
    reason: str
    real: bool


@each(file=files("src/*.py"))
def review(file: str, agent):
    yield from agent("reviewer", f"Review {file}", schema=list[Finding], inputs=[file])


@each(finding=review)
def refute(finding: Finding, agent):
    verdict = agent("skeptic", f"Refute: {finding.title}", schema=Verdict, inputs=[finding.file])
    assert verdict.real
    return finding


@gather(findings=refute)
def gate(findings: Results[Finding], agent, report):
    summary = agent("writer", f"Sum up {len(findings)} findings", tools=False)
    assert not report.findings(findings)
    return summary


@each(page=files("docs/*.txt"))
def terms(page: str, agent):
    yield from agent("reader", f"List the terms of {page}", schema=TERMS, inputs=[page])["terms"]


@each(term=terms)
def define(term: str, agent):
    return agent("writer", f"Define {term}", tools=False)


@once
def folder(agent):
    return agent("reader", "Read a folder", inputs=["docs"])


@once
def glob(agent):
    return agent("reader", "Read a glob", inputs=["src/**/*.py"])


@once
def ignored(agent):
    return agent("reader", "Read an ignored folder", inputs=["generated"])


@once
def whole(agent):
    return agent("reader", "Read the whole project")


@once
def grants(agent, pytestconfig):
    prompt = f"Look up {pytestconfig.rootpath.joinpath('README.txt').as_posix()}"
    return agent("reader", prompt, model="large", allow=["shell", "web"], inputs=["README.txt"])


@once
def votes(agent):
    def vote():
        return agent("judge", "Vote", tools=False)

    def late_vote():
        time.sleep(float(os.environ.get("VOTE_DELAY", "0")))
        return vote()

    return [*parallel(late_vote, vote, vote), vote()]


@once
def secret(agent):
    answer = agent("reader", "Name the token", tools=False)
    assert answer == f"It is {os.environ['DEPLOY_TOKEN']}."


@each(file=["README.txt", "pytest.ini"])
def approve(file: str, agent):
    assert agent("judge", f"Approve {file}", schema=bool, inputs=[file])
