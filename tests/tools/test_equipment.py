from unittest.mock import Mock

from blitzd.library.agents.agent import CustomTool
from blitzd.tools.custom import custom_tool
from blitzd.tools.dialogue import ExitPlanMode
from blitzd.tools.read_file import ReadFile
from blitzd.tools.registry import with_active_agent_tools


def test_forbidding_a_group_also_takes_what_comes_with_being_active():
    assert with_active_agent_tools(Mock(disallowed_tools=("write_todos",)), [ReadFile]) == [
        ReadFile,
        ExitPlanMode,
    ]


async def test_a_custom_tool_that_times_out_names_no_argument_that_it_lacks(bench):
    slow = CustomTool(name="slow", description="", parameters="{}", command="sleep 60", timeout=0.05)
    text = await bench.text(custom_tool(slow).model_validate({}))
    assert "Timed out" in text
    assert "timeout_seconds" not in text
