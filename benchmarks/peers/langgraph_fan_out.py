"""The same job in LangGraph: langgraph_fan_out.py WIDTH COMMAND... runs it on each file in src/.

It resumes correctly: a checkpointer, and a node cache whose key holds the file's content.
"""

import operator
import subprocess
import sys
import threading
import uuid
from pathlib import Path
from typing import Annotated, TypedDict

from langgraph.cache.sqlite import SqliteCache
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import CachePolicy, Send

width, command = threading.Semaphore(int(sys.argv[1])), sys.argv[2:]
files = sorted(Path("src").iterdir())


class State(TypedDict):
    answers: Annotated[list, operator.add]


def ask(task):
    with width:
        done = subprocess.run(
            command, input=task["file"], capture_output=True, text=True, check=True
        )
    return {"answers": [done.stdout]}


def fan_out(state):
    return [Send("ask", {"file": str(file), "text": file.read_bytes()}) for file in files]


graph = StateGraph(State)
graph.add_node("ask", ask, cache_policy=CachePolicy())
graph.add_conditional_edges(START, fan_out)
graph.add_edge("ask", END)
with SqliteSaver.from_conn_string("checkpoints.sqlite") as saver:
    app = graph.compile(checkpointer=saver, cache=SqliteCache(path="cache.sqlite"))
    settings = {
        "configurable": {"thread_id": uuid.uuid4().hex},
        "max_concurrency": 2 * int(sys.argv[1]),
    }
    assert len(app.invoke({"answers": []}, settings)["answers"]) == len(files)
