"""Under a policy that allows everything, a model receives the same messages with supervision as without."""

import base64
import enum
import random
import uuid
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, NamedTuple

import agents
import pydantic
import pydantic_ai
import pytest
from langchain.agents.middleware import before_model
from langchain_core.documents import Document
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, ToolException
from langgraph.config import get_stream_writer
from langgraph.prebuilt import create_react_agent

from supervisor_stream import Failed
from supervisor_stream.sdk.adapters.langchain import SupervisedToolNode
from tests.sdk.adapters.frameworks import ChatModel
from tests.sdk.adapters.scripted import POLICY, SCRIPTED, LangChain, LangGraph, OpenAIAgents, PydanticAI, supervising

PNG = b"\x89PNG\r\n\x1a\n\xff\xfe\x00"
DATA_URL = "data:image/png;base64,iVBORw0KGgo="


class Colour(enum.Enum):
    RED = "red"


@dataclass(frozen=True)
class Line:
    colour: Colour
    price: float


class Receipt(pydantic.BaseModel):
    id: str = pydantic.Field(alias="receiptId")
    total: Decimal
    issued: date
    lines: list[Line]


class Point(NamedTuple):
    x: int
    y: int


class Table:
    def __str__(self):
        return "a | b\n1 | 2"


RECEIPT = Receipt(receiptId="r-1", total=Decimal("12.50"), issued=date(2027, 1, 5), lines=[Line(Colour.RED, 12.5)])
VALUES = [
    "Plain text, with é and\na line.",
    "",
    None,
    7,
    True,
    [],
    {"id": 7, "total": 10.0, "small": 1e-7, "tags": ["é", None], "nested": {"z": 1, "a": False}},
    RECEIPT,
    [RECEIPT, Line(Colour.RED, 5)],
    {
        "at": datetime(2027, 1, 5, 10, tzinfo=UTC),
        "on": date(2027, 1, 5),
        "sum": Decimal("0.30"),
        "id": uuid.UUID(int=7),
    },
    {"wait": timedelta(minutes=90), "limit": float("inf"), "big": 2**70, "tags": {"a"}, "raw": b"bytes?"},
    [(1, "a"), Point(2, 3), {4: Colour.RED}],
    {"value": 1, "supervisor_stream": {"proposal": "call-1", "shape": {}}},
]


def returning(value):
    def tool():
        return value

    return tool


def raising(error):
    def tool():
        raise error

    return tool


def with_call_id(id: Annotated[str, InjectedToolCallId]):
    return ToolMessage("Seen.", artifact={"rows": 2}, tool_call_id=id, name=with_call_id.__name__)


def reporting_an_error(id: Annotated[str, InjectedToolCallId]):
    return ToolMessage("No such city.", status="error", tool_call_id=id, name=reporting_an_error.__name__)


def writing_progress():
    get_stream_writer()("Half way.")
    return "Finished."


@dataclass(kw_only=True)
class Progress(pydantic_ai.messages.CustomEvent):
    share: float


async def emitting_progress(ctx: pydantic_ai.RunContext):
    await ctx.emit(Progress(share=0.5))
    return "Finished."


def counting(count: int):
    return count


def receipt() -> Receipt:
    return RECEIPT


PAIR = {"response_format": "content_and_artifact"}
OF_LANGCHAIN = [
    (returning([{"type": "text", "text": "A chart."}, {"type": "image_url", "image_url": {"url": DATA_URL}}]), {}),
    (returning(("Two rows.", {"rows": [1, 2.5], "sum": Decimal("3.5")})), PAIR),
    (returning(("One page.", [Document("Text.", metadata={"page": 1})])), PAIR),
    (returning(Table()), {}),
    (with_call_id, {}),
    (writing_progress, {}),
    (reporting_an_error, {}),
    (raising(ToolException("No such city.")), {"handle_tool_error": True}),
    (raising(ToolException("No such city.")), {"handle_tool_error": lambda error: f"Try another: {error}"}),
    (counting, {}),
    (counting, {"handle_validation_error": "Give a count."}),
]
OWN = {
    LangChain: OF_LANGCHAIN,
    LangGraph: OF_LANGCHAIN,
    OpenAIAgents: [
        (returning(agents.ToolOutputImage(image_url=DATA_URL, detail="low")), {}),
        (returning([agents.ToolOutputText(text="A file."), agents.ToolOutputFileContent(file_data="aGk=")]), {}),
        (returning({"type": "image", "image_url": DATA_URL}), {}),
        (returning(Table()), {}),
        (receipt, {"output_type": Receipt}),
        (raising(KeyError("city")), {"failure_error_function": lambda _, error: f"Unknown: {error}"}),
    ],
    PydanticAI: [
        (returning(pydantic_ai.BinaryContent(PNG, media_type="image/png")), {}),
        (returning(["A chart.", pydantic_ai.ImageUrl("https://example.com/chart.png")]), {}),
        (returning({"kind": "image-url", "url": "https://example.com/only-data.png"}), {}),
        (
            returning(
                pydantic_ai.ToolReturn(
                    {"clicked": True},
                    content=["After:", pydantic_ai.BinaryImage(PNG, media_type="image/png")],
                    metadata={"at": (3, 4)},
                )
            ),
            {},
        ),
        (raising(pydantic_ai.ModelRetry("No such city. Try its English name.")), {}),
        (raising(pydantic_ai.exceptions.ToolFailed("No such city.")), {}),
        (counting, {}),
        (emitting_progress, {}),
    ],
}


def named(kind, table):
    tools = []
    for number, (function, options) in enumerate(table):
        function.__name__ = f"tool_{number}"
        tools.append(kind.tool(function, **options))
    return tools


@pytest.fixture
def supervisor(tmp_path):
    with supervising(tmp_path) as supervisor:
        yield supervisor


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("kind", SCRIPTED)
async def test_a_table_of_tools_gives_the_same_messages(kind, stream, supervisor):
    tools = named(kind, [(returning(value), {}) for value in VALUES] + OWN[kind])
    kind.serve(supervisor.executor(), tools, context=lambda grant: None)
    # The first is a turn by itself, and the others are called at once.
    script = [[(tools[0].name, {})], [(tool.name, {}) for tool in tools[1:]]]
    plain, supervised = kind(tools, script), kind(tools, script, supervisor.support)

    assert await supervised.run(stream=stream) == await plain.run(stream=stream) == "Done."
    assert len(plain.told) == len(tools) and len(supervisor.grants) >= len(tools) - 1
    assert repr(supervised.told[: len(VALUES)]) == repr(plain.told[: len(VALUES)])  # to Python, 10.0 equals 10
    assert supervised.seen == plain.seen


def refund(amount: float):
    return RECEIPT


def ending_with_the_tool(kind, script, worker, behaviour):
    if kind is LangChain:
        return kind([kind.tool(refund, return_direct=True)], script, worker, settings=dict(behaviour))
    return kind([kind.tool(refund)], script, worker, settings={"tool_use_behavior": behaviour})


@before_model
def noting(state, runtime):
    return {"messages": [("system", "Noted.")]}


@pytest.mark.parametrize(
    ("kind", "behaviour"),
    [
        (LangChain, {}),
        (LangChain, {"middleware": [noting]}),
        (OpenAIAgents, "stop_on_first_tool"),
        (OpenAIAgents, {"stop_at_tool_names": ["refund"]}),
        (OpenAIAgents, lambda _, results: agents.ToolsToFinalOutputResult(True, results[-1].output.total)),
    ],
)
async def test_a_tool_that_ends_the_run_does_so_with_its_result_but_not_with_a_refusal(kind, behaviour, supervisor):
    kind.serve(supervisor.executor(), [kind.tool(refund)])
    script = [[("refund", {"amount": 13})], [("refund", {"amount": 5})]]
    plain = ending_with_the_tool(kind, script[1:], None, behaviour)
    supervised = ending_with_the_tool(kind, script, supervisor.support, behaviour)

    assert await supervised.run() == await plain.run()
    assert supervised.turns == 2 and supervised.told[0].startswith("REFUSED")
    assert str(supervised.seen[-1]).count("Noted.") == (2 if behaviour == {"middleware": [noting]} else 0)


@pytest.mark.filterwarnings("ignore:create_react_agent")
def test_the_older_prebuilt_agent_goes_on_after_such_a_refusal_too(supervisor):
    tools = [LangChain.tool(refund, return_direct=True)]
    LangChain.serve(supervisor.executor(), tools)
    script = LangChain([], [[("refund", {"amount": 13})], [("refund", {"amount": 5})]])
    node = SupervisedToolNode(tools, supervisor.support)
    graph = create_react_agent(lambda *_: ChatModel(respond=script.respond) | node.stamp, node)
    assert "r-1" in graph.invoke({"messages": ["Go."]})["messages"][-1].text and script.turns == 2


async def test_a_stream_that_has_its_answer_still_makes_the_calls_that_follow_it(supervisor):
    PydanticAI.serve(supervisor.executor(), [refund])
    script = [[("refund", {"amount": 5})], [("refund", {"amount": 6})]]
    returned = []
    for worker in (None, supervisor.support):
        agent = PydanticAI([refund], script, worker)
        agent.opening = "On it."
        agent.next_turn = lambda agent=agent: [("call_0", *call[1:]) for call in PydanticAI.next_turn(agent)]
        assert await agent.run(stream=True) == "On it."
        returned.append([part.content for part in agent.result.all_messages()[-1].parts])
    assert returned == [[RECEIPT], [RECEIPT]]
    assert [grant.args for grant in supervisor.grants] == [{"amount": 5}, {"amount": 6}]


READING = POLICY.replace('"*": {}', 'look: {remember_result: {ids: result.receiptId}}\n  "*": {}') + (
    "  - {id: seen, action: refund, when: \"'r-1' in memory.ids\", then: block, reason: It was read.}\n"
    "memory: {ids: {}}\n"
)


@pytest.mark.parametrize(
    ("kind", "value", "options"),
    [
        (LangChain, (RECEIPT, "an artifact"), PAIR),
        (OpenAIAgents, RECEIPT, {}),
        (PydanticAI, pydantic_ai.ToolReturn(RECEIPT, content="More."), {}),
    ],
)
async def test_a_policy_and_a_plain_worker_read_the_value_alone(kind, value, options, tmp_path):
    def look():
        return value

    tools = [kind.tool(look, **options), kind.tool(refund)]
    with supervising(tmp_path, READING) as supervisor:
        kind.serve(supervisor.executor(), tools)
        await (agent := kind(tools, [[("look", {})], [("refund", {"amount": 5})]], supervisor.support)).run()
        assert "It was read." in agent.told[1]
        assert supervisor.support.call("look").result["receiptId"] == "r-1"


@pytest.mark.parametrize(
    ("kind", "media"),
    [
        (LangChain, [{"type": "image_url", "image_url": {"url": DATA_URL}}]),
        (OpenAIAgents, agents.ToolOutputImage(image_url=DATA_URL)),
        (PydanticAI, pydantic_ai.BinaryImage(PNG, media_type="image/png")),
    ],
)
async def test_media_follows_the_note_of_a_reviewers_edit(kind, media, supervisor):
    def draw(amount: float):
        return media

    kind.serve(supervisor.executor(), [kind.tool(draw)])
    supervisor.reviewer(lambda escalation: supervisor.approve(escalation, [("draw", {"amount": 800})]))
    await (agent := kind([kind.tool(draw)], [[("draw", {"amount": 5000})]], supervisor.support)).run()
    [[note, image]] = agent.told
    assert "A reviewer changed this call." in str(note)
    assert image == media if kind is PydanticAI else "image" in image["type"]


@pytest.mark.parametrize(("cause", "state"), [(None, "unknown"), (Failed(), "failed")])
def test_a_tools_own_error_frees_its_budget_only_if_it_says_that_nothing_happened(cause, state, supervisor):
    def look():
        raise pydantic_ai.ModelRetry("Try again.") from cause

    PydanticAI.serve(supervisor.executor(), [look])
    assert supervisor.support.call("look").state == state


@pytest.mark.parametrize("kind", [LangChain, OpenAIAgents, PydanticAI])
async def test_a_screenshot_arrives_whole_through_kafka(kind, worker, executor):
    picture = random.Random(7).randbytes(1_500_000)
    url = f"data:image/png;base64,{base64.b64encode(picture).decode()}"
    value, options = {
        LangChain: (([{"type": "image_url", "image_url": {"url": url}}], picture), PAIR),
        OpenAIAgents: (agents.ToolOutputImage(image_url=url), {}),
        PydanticAI: (pydantic_ai.BinaryImage(picture, media_type="image/png"), {}),
    }[kind]
    (function := returning(value)).__name__ = name = f"screenshot_{kind.__name__}"
    kind.serve(executor, tools := [kind.tool(function, **options)])
    plain, supervised = kind(tools, [[(name, {})]]), kind(tools, [[(name, {})]], worker)
    await plain.run()
    await supervised.run()
    same = supervised.seen == plain.seen  # a failure would print megabytes
    assert same


@pytest.mark.parametrize("kind", SCRIPTED)
async def test_what_a_policy_masks_is_in_no_part_of_what_the_agent_gets(kind, tmp_path):
    card = "4111 1111 1111 1111"
    receipt = RECEIPT.model_copy(update={"id": f"Paid by\n{card}"})
    value = {PydanticAI: pydantic_ai.ToolReturn(receipt, content=card), OpenAIAgents: receipt}.get(
        kind, (receipt, card)
    )
    tools = named(kind, [(returning(value), PAIR if issubclass(kind, LangChain) else {})])
    with supervising(tmp_path, POLICY.replace('"*": {}', '"*": {mask: [card]}')) as supervisor:
        kind.serve(supervisor.executor(), tools)
        await (agent := kind(tools, [[("tool_0", {})]], supervisor.support)).run()
    assert "[card]" in str(agent.told) and "12.50" in str(agent.told) and "4111" not in str(agent.seen)


async def test_a_result_that_contains_itself_keeps_its_other_values(supervisor):
    loop = {"on": date(2027, 1, 5)}
    loop["left"] = loop["right"] = loop
    OpenAIAgents.serve(supervisor.executor(), tools := named(OpenAIAgents, [(returning(loop), {})]))
    await (agent := OpenAIAgents(tools, [[("tool_0", {})]], supervisor.support)).run()
    assert agent.told[0].startswith("{'on': datetime.date(2027, 1, 5)") and "contains itself" in agent.told[0]
