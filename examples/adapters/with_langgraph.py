"""A plain LangGraph graph under supervision. Its executor is `with_langchain.py serve`."""

import sys

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from with_langchain import Scripted, converse, refund

from supervisor_stream import BlockingWorker
from supervisor_stream.sdk.adapters.langchain import SupervisedToolNode


def main(prompt: str) -> None:
    with BlockingWorker(agent="support") as worker:
        tools = SupervisedToolNode([refund], worker, pause_after=0)
        model = Scripted().bind_tools([refund]) | tools.stamp

        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_node("tools", tools)
        graph.add_edge(START, "model")
        graph.add_conditional_edges("model", tools_condition)
        graph.add_edge("tools", "model")
        converse(graph.compile(InMemorySaver()), prompt)


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "19.99")
