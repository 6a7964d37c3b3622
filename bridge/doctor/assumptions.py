"""What the API's documentation leaves open, and the answer that the bridge assumes."""

# By name: the question, and the assumed answer. None is for one on which the bridge takes no side.
QUESTIONS: dict[str, tuple[str, str | None]] = {
    "code_execution": ("Code execution is open to this key", "yes"),
    "programmatic": ("A script can call a tool, on this model", "yes"),
    "deferred_callers": ("A tool can be both deferred and callable from code", "yes"),
    "found_in_code": ("A deferred tool can be called from code once it is found", "yes"),
    "written_search": ("A search call that the model did not write is accepted", "yes"),
    "server_search": ("Anthropic's tool search is accepted, on this model", "yes"),
    "inline_tools": ("A tool that a message defines can be called, on this model", "yes"),
    "deferred_code_execution": ("Code execution itself can be deferred", "no"),
    "deferred_schemas": ("A deferred tool's schema is checked before it is found", "yes"),
    "is_error": ("In a script, a result with is_error", "returns"),
    "text_blocks": ("In a script, the text blocks a and b become", None),
    "large_result": ("A result of 1 MB reaches a script whole", "yes"),
    "large_output": ("30,000 characters of a script's output come back whole", "yes"),
    "image_result": ("A script can be given an image", "no"),
    "odd_names": ("In code, the tools odd-a, 1odd and class are named", None),
    "parallel_calls": ("Of 100 gathered calls, one pause holds", None),
    "mixed_calls": ("One response holds both direct and programmatic calls", "no"),
    "resent": ("A continuation can be sent twice", "no"),
    "long_wait": ("A script survives a wait of over 90 s for a result", "yes"),
    "top_level_cache": ("Top-level cache_control is accepted beside programmatic results", "no"),
    "thinking_prefix": ("Thinking is refused after an earlier message is edited", "yes"),
    "dropped_pairs": ("Finished programmatic calls can be dropped from history", "no"),
    "loop_thinking": ("An open tool call can come back without its thinking", "yes"),
    "strict_code_tool": ("A tool that code calls can be strict", "no"),
    "strict_beside": ("A strict direct tool can share a request with programmatic calling", "no"),
    "forced_code_tool": ("tool_choice can name a tool that only code calls", "no"),
    "choice_any": ("tool_choice any is accepted with programmatic calling", None),
    "choice_none": ("tool_choice none is accepted with programmatic calling", "yes"),
    "no_code_execution": ("A tool for code is accepted without the code execution tool", "no"),
    "unknown_container": ("The status for a container that does not exist", "400"),
    "old_model": ("Haiku 4.5 accepts a tool that only code calls", "no"),
    "models_without": ("Models that the Models API lists without programmatic calling", None),
    "many_tools": ("2,000 tools that are not deferred can be counted", "yes"),
    "count_server_tools": ("count_tokens accepts code execution", "no"),
    "whole_input": ("Streamed, a script's call has its input in content_block_start", "yes"),
    "bare_pause": ("Streamed, a repeat pause is only message_start and message_stop", "yes"),
    "result_first": ("Streamed, a script's result is the first block of the next response", "yes"),
    "iterations": ("usage has iterations without a beta header", "no"),
    "container_price": ("The price of container time", None),
}

# Without these the container engine cannot work, and `auto` goes on locally.
ESSENTIAL = ("code_execution", "programmatic", "deferred_callers", "found_in_code")

NOT_CHECKED = {
    "long_wait": "pass --slow",
    "container_price": "the API does not report it; see the pricing page",
}
