"""An agent whose every reply carries a verdict, which its checkpoints keep.

python examples/agent.py [MODEL]
"""

from epgs_guard.integrations.langchain import EPGSMiddleware
from langchain.agents import create_agent
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from local_model import detector_and_llm

# Any chat model can stand here. One that calls tools can be given some below.
detector, llm = detector_and_llm()

agent = create_agent(
    llm,
    system_prompt="Answer in one sentence.",
    middleware=[EPGSMiddleware(detector)],
    checkpointer=InMemorySaver(),
)
thread = RunnableConfig(configurable={"thread_id": "example"})
agent.invoke({"messages": [{"role": "user", "content": "What is the capital of Peru?"}]}, thread)

reply = agent.get_state(thread).values["messages"][-1]
print(reply.text)
print(f"[{reply.response_metadata['epgs_guard']['kind']}]")
