"""Lowers the model bill of agents that use tools: tools on demand, shorter results, and calls from code.

To use it inside a Python program: `from bridge.adapters.sdk import attach`.
"""

import os

# `bridge.adapters` is inside this folder when installed, and beside it in a clone.
if not os.path.isdir(os.path.join(__path__[0], "adapters")):
    __path__.append(os.path.dirname(__path__[0]))
