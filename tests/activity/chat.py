"""A pydantic-ai conversation. It prints each reply's parts as a line of JSON."""

import sys

from pydantic_ai import Agent
from pydantic_ai.messages import ModelMessagesTypeAdapter

agent, history = Agent("anthropic:claude-opus-5-5"), []
for question in sys.argv[1:]:
    result = agent.run_sync(question, message_history=history)
    history = result.all_messages()
    print(ModelMessagesTypeAdapter.dump_json(result.new_messages()).decode())
