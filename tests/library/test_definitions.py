import pytest

from blitz.errors import UsageError
from blitzd.models.short_names import full_name
from blitzd.tools.registry import DELEGATION, TOOLS, delegable_tools, tool_warnings

CLAUDE = "user/.claude/agents"
CLEAN = "---\ndescription: Prüft die Übersicht\ntools: [grep]\n---\nLook.\n\nReport.\n"
BOMB = "l0: &l0 [x, x]\n" + "".join(f"l{n + 1}: &l{n + 1} [*l{n}, *l{n}, *l{n}]\n" for n in range(30))


def test_every_key_is_read_in_camel_case_too(disk):
    agent = disk.load(
        "displayName: The A\ndefaultModel: x/y\nagencyLevel: Low\npermissionMode: bypassPermissions\n"
        "maxTurns: 7\nbackground: true\nisolation: worktree\ntopP: 0.5\neffort: high\npersona: coder\n"
        "skills: one, two\nmaxContextTokens: 9000\nsummarizerModel: x/z\nenvAllowlist: [TOKEN]\n"
        "delegateTools: all\ntools: []\ncolor: red"
    )

    assert (agent.display_name, agent.model, agent.agency, agent.max_turns) == ("The A", "x/y", "low", 7)
    assert (agent.permission_mode, agent.background, agent.isolation) == ("bypass", True, True)
    assert agent.model_settings.model_dump(exclude_unset=True) == {"top_p": 0.5, "effort": "high"}
    assert (agent.persona, agent.skills, agent.env_allowlist) == ("coder", ("one", "two"), ("TOKEN",))
    assert (agent.max_context_tokens, agent.summarizer_model) == (9000, "x/z")
    assert (delegable_tools(agent), len(agent.warnings), agent.may_loosen) == (
        TOOLS,
        2,
        True,
    )  # No such skills.


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "  \n"),
        f"\n\n{CLEAN}\n",
        CLEAN.rstrip(),
    ],
)
def test_a_file_reads_the_same_however_an_editor_saved_it(disk, saved):
    disk.write("blitz/agents/a.md", CLEAN)
    clean = disk.read().require("a")

    disk.write("blitz/agents/a.md", saved)

    assert disk.read().require("a") == clean


@pytest.mark.parametrize(
    "description",
    ["Use for: reviews", "*Only* this", "[beta] Reviews", 'For: x\n<example>\nuser: "why?"\n</example>'],
)
def test_a_description_that_is_not_yaml_loads_whole_with_its_tools(disk, description):
    agent = disk.load(f"description: {description}\ntools:\n  - Read", CLAUDE)

    assert (agent.description, agent.tools) == (description, ("read_file",))


@pytest.mark.parametrize(
    ("front", "line"),
    [
        ("description: a: b\n  tools: Read", 3),
        ("description: a: b\ntool: Read", 3),
        ("description: a: b\ntools: [Read", 3),
        ("tools: Read\ntools: Bash", 3),
        ("tools: {write: false}", 2),
        ("tools: Bash(git status", 2),
        ("disalowedTools: Bash", 2),
        ("model: x\npermission_mode: careful", 3),
        ("max_turns: 0", 2),
        ("custom_tools: [{name: t, command: x, parameters: {type: 5}}]", 2),
        ("tools: !!python/object/apply:os.getcwd []", 2),
        ("tools: [!!bool perhaps]", 2),
        ("model: x\ntools: [!!timestamp soon]", 3),
        ("tools: &a [*a]", 2),
        ("tools: " + "[" * 5000, 2),
        (BOMB, 10),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_file_that_cannot_be_read_is_named_with_its_line_and_never_loads(disk, front, line):
    path = disk.put(front, CLAUDE)

    catalogue = disk.read()

    assert f"{path}:{line}: " in catalogue.warnings[0]
    with pytest.raises(UsageError, match=f"a.md:{line}: "):
        catalogue.require("a")


@pytest.mark.parametrize("codec", ["utf-16", "utf-16-le", "cp1252"])
def test_a_file_that_is_not_utf_8_is_refused_with_the_remedy(disk, codec):
    disk.write("blitz/agents/a.md", CLEAN.encode(codec))

    with pytest.raises(UsageError, match="Save it as UTF-8"):
        disk.read().require("a")


def test_claude_codes_other_keys_and_modes_load(disk):
    agent = disk.load("description: Use for: x\nmemory: user\npermissionMode: manual", CLAUDE)

    assert (agent.description, agent.permission_mode) == ("Use for: x", "default")


def test_omitted_tools_mean_inherit_only_in_other_products_folders(disk):
    assert "create_file" in disk.tools("model: inherit", CLAUDE)
    assert not {"invoke_agent", "todo"} & set(disk.tools("model: inherit", CLAUDE))
    assert disk.tools("tools:", CLAUDE) == []
    assert disk.tools("model: inherit") == []
    assert "no tools" in disk.read().require("a").warnings[0]


@pytest.mark.parametrize(
    ("tools", "held", "commands"),
    [
        ("Read Grep, LS", ["read_file", "list_files", "grep"], None),
        ("[Bash(git log:*, make), edit]", ["replace_in_file", "run_shell_command"], ("git log *", "make")),
        ("Bash(make), Bash", ["run_shell_command"], None),
        ("Bash(make && rm x), Bash(), Edit(docs/**)", [], None),
        ("Task, write_todos", [*(tool.name for tool in DELEGATION), "todo"], None),
    ],
)
def test_tool_lists(disk, tools, held, commands):
    assert disk.tools(f"tools: {tools}") == held
    assert disk.read().require("a").commands == commands


def test_disallowed_tools_leave_no_other_tool_for_the_same_work(disk):
    held = disk.tools("tools: workspace, Task\ndisallowedTools: Write, Edit, Task, Bash(rm *)")

    assert held == [
        "read_file",
        "list_files",
        "glob",
        "grep",
        "run_shell_command",
        "manage_background_process",
        "publish_artifacts",
    ]
    assert disk.read().require("a").denied == ("shell(rm *)",)
    assert disk.tools("tools: Bash\ndisallowed_tools: Bash(a | b)") == []


def test_forbidding_write_also_takes_the_tools_that_export(disk):
    assert disk.tools("tools: Read, export_pdf, export_docx\ndisallowedTools: Write") == ["read_file"]


def test_unknown_tools_and_keys_are_reported(disk):
    agent = disk.load("tools: read_fil, WebFetch\ntemprature: 1")

    assert "Did you mean temperature?" in agent.warnings[0]
    (unknown,) = tool_warnings(agent)
    assert "Did you mean read_file?" in unknown


async def test_short_names_of_models():
    assert (await full_name("Haiku")).startswith("anthropic/claude-haiku-")
    assert await full_name("haiku-4-5") == "anthropic/claude-haiku-4-5"
    assert await full_name("local/haiku") == "local/haiku"
    for name, why in (("gpt", "could be"), ("limerick", "no model"), ("", "no model")):
        with pytest.raises(UsageError, match=why):
            await full_name(name)
