"""The workflow behind `dynworkflow smoke`: text, a schema, calls side by side, and two steps."""

from pydantic import BaseModel

from pytest_dynworkflow import Agent, each, once, parallel


class ColourName(BaseModel):
    """The name of a colour, and how many letters it has."""

    word: str
    letters: int


@once
def text(agent: Agent) -> None:
    answer = agent("smoke", "Reply with the single word: smoke", tools=False)
    assert "smoke" in answer.lower(), "the answer does not fit; does the agent get the prompt?"


@once
def schema(agent: Agent) -> ColourName:
    return agent("smoke", "Name a colour, and count its letters.", schema=ColourName, tools=False)


@each(colour=schema)
def side_by_side(colour: ColourName, agent: Agent) -> list[bool]:
    def ask(question: str) -> bool:
        return agent("smoke", f"Is {colour.word!r} {question}?", schema=bool, tools=False)

    return parallel(lambda: ask("a colour"), lambda: ask("a number"))
