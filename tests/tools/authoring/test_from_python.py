"""From tools that exist to a policy with `init`, and keeping the two in step with `check --against`."""

import json
import runpy
from decimal import Decimal
from pathlib import Path
from uuid import uuid4

import pytest

import supervisor_stream
from supervisor_stream.policy import load_policy
from supervisor_stream.testing import MemorySupervisor
from tests.support.manual import examples, shell

SHOP = Path(__file__).with_name("shop.py").read_text()
GIT = {
    "v": 1,
    "server": "git",
    "tools": [
        {"name": "log", "inputSchema": {"type": "object", "properties": {}}, "annotations": {"readOnlyHint": True}}
    ],
}


@pytest.fixture
def shop(run, write):
    """Checks the draft against the shop's tools, after a change to either."""
    write("shop.py", SHOP)
    assert run("init", "--from-python", "shop.py:executor")[0] == 0

    def check(file="shop.py", old="", new=""):
        text = Path(file).read_text()
        assert old in text
        write(file, text.replace(old, new))
        return run("check", "--strict", "--against", "shop.py:executor")[:2]

    return check


def test_ten_typed_functions_are_supervised_by_a_decorator_each_and_one_init(shop, monkeypatch):
    assert shop() == (0, "policy.yaml loads, with no warnings.\npolicy.yaml agrees with the tools.\n")
    tree = {"title": "a", "children": [{"title": "b", "children": [{"title": "c", "children": [{"title": "d"}]}]}]}
    calls = [
        ("refund", {"order": "o-1", "amount": 10.5}, Decimal("12.6")),
        ("ship", {"place": {"city": "Oslo"}}, "Oslo, NO, SLOW"),
        ("ship", {"place": None, "speed": "fast"}, "Collected"),
        ("total", {"lines": [{"price": 0.1, "count": 3}, {"price": "0.2"}]}, Decimal("1.00")),
        ("weekday", {"day": "2027-01-05"}, "Tuesday"),
        ("remind", {"at": "2027-01-05T10:00:00"}, 9),
        ("find", {"order_id": uuid4()}, [4, 10, "new"]),
        ("file_under", {"category": tree}, 4),
        ("send_mail", {"to": ["anna@example.com"], "subject": "Hello"}, "support wrote to 1"),
        ("log_in", {"user": "anna", "code": "123456"}, 6),
        ("stock.count", {"levels": {"a": 2, "b": 3}, "corner": [1, 2]}, [5, 2, None]),
    ]
    with MemorySupervisor("policy.yaml") as supervisor, supervisor.blocking_worker("support") as worker:
        supervisor.reviewer(supervisor.approve)
        monkeypatch.setattr(supervisor.executor("shop"), "run_blocking", lambda: None)
        monkeypatch.setattr(supervisor_stream, "Executor", supervisor.executor)
        runpy.run_path("shop.py")

        assert [worker.call(name, args).result for name, args, _ in calls] == [result for _, _, result in calls]
        assert str(worker.call("total", {"lines": []}).result) == "0.50"
        reviewed = {decision.actions[0].name for decision in supervisor.decisions}
        assert {name for name, _, _ in calls} - reviewed == {"weekday", "find"}
        assert "123456" not in repr(supervisor.decisions)
        assert worker.call("find", {"order_id": uuid4(), "limit": 0}).state == "revise"


@pytest.mark.parametrize(
    ("file", "old", "new", "told"),
    [
        ("shop.py", "amount", "total_due", "`refund` has no argument `amount`\n  fix: if it is now `total_due`"),
        ("shop.py", "amount: float", "amount: float, force: bool = False", "`refund` takes `force`"),
        ("shop.py", "amount: float", "amount: int", "`amount` of `refund` is number here, but the tool takes integer"),
        ("shop.py", "city", "town", "`ship` has no argument `place.city`"),
        ("shop.py", "count: int = 1", "count: str = '1'", "`lines[].count` of `total` is integer here"),
        ("shop.py", 'FAST = "fast"', 'FAST = "quick"', '`speed` of `ship` may be `"fast"` here'),
        ("shop.py", "= 10,", "= 50,", "`limit` of `find` has the default `10` here, but `50`"),
        ("shop.py", "set[str] | None = None", "set[str]", "`stock.count` requires `tags`"),
        ("shop.py", "def refund", "def pay_back", "`shop` has no tool `refund`"),
        ("shop.py", "def refund", "def pay_back", "has the tool `pay_back`, which is not listed"),
        ("shop.py", 'Executor("shop")', 'Executor("store")', "write `executor: store`"),
        ("policy.yaml", "order: string", "order: integer", "`order` of `refund` is integer here"),
    ],
)
def test_each_disagreement_is_named(shop, file, old, new, told):
    code, out = shop(file, old, new)
    assert code == 1 and told in out and "disagrees with the tools" in out, out


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("amount: number", "amount: {type: integer, maximum: 100}"),
        ("order: string", "order: any"),
        ("order: string", "order: integer  # check: ignore wrong-type"),
        ("    args:\n      order: string\n      amount: number\n", ""),
        ("  refund:", "  ref*:"),
        ("actions:\n", "actions:\n  elsewhere: {executor: other}\n"),
    ],
)
def test_a_policy_may_be_stricter_say_less_or_govern_other_executors_too(shop, old, new):
    assert shop("policy.yaml", old, new)[0] == 0


def test_sources_are_repeated_and_mixed(run, write):
    write("shop.py", SHOP)
    write("git.json", json.dumps(GIT))
    write("hg.json", json.dumps(GIT | {"server": "hg"}))
    Path("app").mkdir()
    write("app/__init__.py", "")
    write("app/words.py", "Word = str")
    write("app/notes.py", "from .words import Word\nprint('Loading')\ndef note(text: Word): ...\nTOOLS = [note]")
    sources = {"git.json": "mcp", "shop.py:executor": "python", "hg.json": "mcp", "app.notes:TOOLS": "python"}

    out = run("init", "--json", *(f"--from-{kind}={given}" for given, kind in sources.items()))[1]

    policy = load_policy(json.loads(out)["written"][0])
    executors = [policy.action(name).executor for name in ("git.log", "hg.log", "refund", "note")]
    assert executors == ["git", "hg", "shop", "default"] and len(policy.action_names) == 13
    assert all(len(policy.action(name).budgets) == 1 for name in policy.action_names)
    assert run("check", "--strict", *(f"--against={given}" for given in [*sources, "app/notes.py:TOOLS"]))[0] == 0
    write("git.json", json.dumps(GIT).replace('"log"', '"history"'))
    found = json.loads(run("check", "--json", "--against=git.json")[1])
    assert (found["ok"], {each["code"] for each in found["diagnostics"]}) == (False, {"no-such-tool", "unlisted-tool"})


@pytest.mark.parametrize("trusted", [False, True])
def test_an_mcp_servers_hint_counts_only_when_it_is_trusted(run, write, trusted):
    write("git.json", json.dumps(GIT))
    run("init", "--from-mcp", "git.json", *["--trust-read-only"] * trusted)
    log = load_policy("policy.yaml").action("git.log")
    assert (log.read_only, log.risk) == (trusted, "low" if trusted else "high")


FRAMEWORKS = {
    "langchain": ("from langchain.tools import ToolRuntime as Context, tool", "[tool(refund)]", "[refund]"),
    "openai_agents": ("from agents import RunContextWrapper as Context, function_tool", "[function_tool(refund)]"),
    "pydantic_ai": (
        "from pydantic_ai import RunContext as Context, FunctionToolset, Tool",
        "[Tool(refund)]",
        "[refund]",
        "[FunctionToolset([refund])]",
    ),
}


@pytest.mark.parametrize(
    ("adapter", "tools"), [(name, each) for name, (_, *lists) in FRAMEWORKS.items() for each in lists]
)
@pytest.mark.parametrize("name", ["tools", "executor"])
def test_a_frameworks_tools_are_drafted_from_their_list_or_their_executor(run, write, adapter, tools, name):
    write(
        "agent.py",
        f'''
        {FRAMEWORKS[adapter][0]}
        from supervisor_stream import Executor
        from supervisor_stream.sdk.adapters.{adapter} import serve

        def refund(context: Context[None], amount: float, note: str | None = None, tag: dict = {{"title": "x"}}):
            """Give money back."""

        tools = {tools.replace("function_tool(refund", "function_tool(refund, strict_mode=False")}
        executor = serve(Executor(), tools, context=lambda grant: None)
        ''',
    )
    assert run("init", "--from-python", f"agent.py:{name}")[::2] == (0, "")
    refund = load_policy("policy.yaml").action("refund")
    assert refund.with_defaults({"amount": 1}) == {"amount": 1, "tag": {"title": "x"}}
    assert [problem.argument for problem in refund.check_args({"amount": "x", "context": 1})] == ["amount", "context"]
    assert "# Give money back." in Path("policy.yaml").read_text()
    assert run("check", "--against", f"agent.py:{name}")[0] == 0


@pytest.mark.parametrize(
    ("given", "program", "told"),
    [
        ("tools.py", "", "write FILE.py:NAME"),
        ("absent.py:tools", "", "there is no file absent.py"),
        ("absent:tools", "", "No module named 'absent'"),
        ("tools.py:tools", "\nimport absent", "No module named 'absent' (tools.py, line 1)"),
        ("tools.py:tools", "def f(:", "SyntaxError"),
        ("tools.py:tools", "raise SystemExit('Set KEY')", "SystemExit: Set KEY"),
        ("tools.py:tool", "tools = []", "change it to `tools`"),
        ("tools.py:tools", "tools = []", "It has no tool"),
        (
            "tools.py:tools",
            "import io\nfrom langchain.tools import tool\n@tool\ndef save(to: io.BytesIO): 'Save.'\ntools = [save]",
            "`to` of `save` has no JSON form",
        ),
        ("tools.py:tools", "tools = 7", "not an executor or a list of tools"),
        ("tools.py:tools", "tools = ['a']", "Item 1 is of type str"),
        (
            "tools.py:tools",
            "import io\ndef save(to: io.BytesIO): ...\ntools = [save]",
            "`to` of `save` has no JSON form",
        ),
    ],
)
def test_a_source_that_cannot_be_used_gives_one_message_that_names_it(run, write, given, program, told):
    write("tools.py", program)
    for command in (["init", "--from-python"], ["check", "p.yaml", "--against"]):
        code, _, err = run(*command, given)
        assert code == 2 and err.startswith(given) and told in err and err.count("\n") == 1, err
    assert not Path("policy.yaml").exists()


@examples("docs/drafts.md", tools="# tools.py", commands="supervisor-stream init", shown="actions:")
def test_the_manuals_tools_give_the_draft_that_it_shows(tmp_path, tools, commands, shown):
    (tmp_path / "tools.py").write_text(tools)
    assert shell(commands, cwd=tmp_path).endswith("no warnings.\npolicy.yaml agrees with the tools.\n")
    assert shown in (tmp_path / "policy.yaml").read_text()


@pytest.mark.parametrize(
    "end", ["with worker: worker.call('note')", "worker.call('note')", "Executor().run_blocking()"]
)
def test_an_import_needs_no_settings_and_ends_where_it_would_connect(run, write, end):
    start = "from supervisor_stream import *\nworker = BlockingWorker('support')\ndef note(): ...\ntools = [note]"
    write("agent.py", f"{start}\n{end}\nraise SystemExit('It went on.')")
    assert run("init", "--from-python", "agent.py:tools")[::2] == (0, "")


def test_a_providers_own_tool_is_left_out_with_a_comment(run, write):
    write("agent.py", "from agents import *\ntools = [WebSearchTool(), function_tool(lambda: 1, name_override='one')]")
    run("init", "--from-python", "agent.py:tools")
    assert load_policy("policy.yaml").action_names == ("one",)
    assert "# Left out: `web_search`" in Path("policy.yaml").read_text()


def test_two_sources_may_not_share_an_action(run, write):
    write("tools.py", "def note(): ...\none, other = [note], [note]")
    assert "have `note`" in run("init", "--from-python=tools.py:one", "--from-python=tools.py:other")[2]
