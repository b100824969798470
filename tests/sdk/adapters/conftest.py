import os

import pytest

from supervisor_stream import BlockingWorker
from tests.sdk.adapters import tools
from tests.sdk.adapters.deployment import BackgroundExecutor, policy
from tests.support.deployment import Deployment

# Before any framework is imported: none of them may report to its maker.
os.environ.update(
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    PYDANTIC_AI_NO_BANNER="1",
)


@pytest.fixture(scope="package")
def deployment(kafka, tmp_path_factory):
    with Deployment.running(kafka.broker, "adapters.", policy(), tmp_path_factory.mktemp("adapters"), 1) as shared:
        worker = BlockingWorker("support", connection=shared.connection, key=shared.keys["worker"], patience=120)
        shared.worker = shared.enter_context(worker)
        yield shared


@pytest.fixture(scope="package")
def executor(deployment):
    from supervisor_stream.sdk.adapters import langchain, openai_agents, pydantic_ai
    from tests.sdk.adapters.frameworks import LangChain, OpenAIAgents, PydanticAI

    with BackgroundExecutor(deployment.connection) as executor:
        langchain.serve(executor, LangChain.tools(tools.SERVED))
        openai_agents.serve(executor, OpenAIAgents.tools(tools.SERVED))
        pydantic_ai.serve(executor, PydanticAI.tools(tools.SERVED))
        yield executor


@pytest.fixture
def worker(deployment, executor):
    return deployment.worker


@pytest.fixture(autouse=True)
def ran():
    """What the executor has run. Every test also shows that no tool ran in the agent."""
    tools.RAN.clear()
    tools.RAN_IN_AGENT.clear()
    yield tools.RAN
    assert tools.RAN_IN_AGENT == []
