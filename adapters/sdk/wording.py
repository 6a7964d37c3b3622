"""The engine's messages name flags. A program has keywords in their place."""

import re


def with_keywords(message: str) -> str:
    message = re.sub(r"--allow GLOB, such as --allow ('.*')", r"an argument such as allow=[\1]", message)
    # A mistake's line begins with its place, and advice names a flag after "with".
    return re.sub(
        r"(?m)(?:^|(?<= with ))--([\w-]+)", lambda flag: f"the keyword {flag[1].replace('-', '_')}", message
    )
