"""How the demo's result is shown."""

from rich.console import Group
from rich.panel import Panel
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from ...report.turn_log import CallLog, ScriptLog
from ...testing import BUDGET_TASK
from ..simulation.demo import Comparison
from .terminal import console, count, plain, table

_WIDTH = 112
_BAR = 30


def show_question() -> None:
    out = console()
    out.print("ptc-bridge demo", style="bold")
    out.print(
        "The SDK, the proxy and the MCP server are real. The API is a stand-in with a scripted model.\n",
        style="dim",
    )
    out.print(Text.assemble(("Question  ", "bold cyan"), BUDGET_TASK.prompt, "\n"))


def show_activity(line: str) -> None:
    console().print(plain(line), style="cyan")


def show(comparison: Comparison) -> None:
    out = console()
    out.width = min(out.width, _WIDTH)
    out.print(
        f'\nThose lines came in the reply, with show = "text". The engine was {comparison.engine}.\n',
        style="dim",
    )
    for number, script in enumerate(comparison.scripts, 1):
        purpose = "do the job" if number == len(comparison.scripts) else "see what the tools return"
        calls = [call for call in comparison.calls if call.script == script.id]
        out.print(_script(f"Script {number}: {purpose}", script, calls))
    if not comparison.scripts:
        out.print("This engine runs no scripts, so every result enters the context.", style="dim")
    out.print(Text.assemble(("\nAnswer    ", "bold green"), (comparison.with_bridge.answer, "bold"), "\n"))
    out.print(_tokens(comparison))
    change = comparison.with_bridge.input_tokens / comparison.without_bridge.input_tokens - 1
    verdict = (f"{-change:.0%} fewer", "bold green") if change < 0 else (f"{change:.0%} more", "bold red")
    out.print(Text.assemble("\nThe same answer, with ", verdict, " input tokens."))
    out.print("The stand-in counted them in this run. They are its figures, not the real API's.", style="dim")
    out.print("\nNext, with your own servers:")
    out.print("  ptc-bridge serve --config mcp.json", style="cyan")
    out.print("  export ANTHROPIC_BASE_URL=http://127.0.0.1:8642", style="cyan")


def _script(title: str, script: ScriptLog, calls: list[CallLog]) -> Panel:
    code = Syntax(script.code.strip(), "python", theme="ansi_dark", word_wrap=True)
    output = Text(plain(script.output.strip(), "\n"), "green")
    kept = sum(call.result_tokens for call in calls)
    summary = f"{count(len(calls), 'tool call')}; about {kept:,} tokens of results stayed out of the context"
    return Panel(
        Group(code, Text("\nIt printed:", "dim"), output),
        title=Text(title, "bold not dim"),
        title_align="left",
        subtitle=Text(summary),
        subtitle_align="right",
        border_style="blue",
    )


def _tokens(comparison: Comparison) -> Table:
    numbers = ("Calls", "Passes", "Input tokens")
    made = table("Stand-in's count", *numbers, "", right=numbers)
    runs = [
        ("Without the bridge", comparison.without_bridge, "red"),
        ("With the bridge", comparison.with_bridge, "green"),
    ]
    most = max(run.input_tokens for _, run, _ in runs)
    for label, run, colour in runs:
        bar = Text("█" * max(1, round(_BAR * run.input_tokens / most)), colour)
        made.add_row(label, str(run.tool_calls), str(run.model_passes), f"{run.input_tokens:,}", bar)
    return made
