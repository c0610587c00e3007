import pytest

from blitzd.library.skills import invocation_parts


def load(disk, front, name="a", body="Work."):
    disk.write(f"blitz/skills/{name}/SKILL.md", f"---\nname: {name}\n{front}\n---\n{body}\n")
    return disk.read().skills.require(name)


def test_a_quoted_description_loses_its_quotes_beside_a_hint_that_is_not_yaml(disk):
    skill = load(disk, 'description: "Converts: any file"\nargument-hint: [file] [format]')

    assert (skill.description, skill.argument_hint) == ("Converts: any file", "[file] [format]")


def test_claude_codes_keys_end_a_description_that_is_not_yaml(disk):
    skill = load(disk, "description: Use for: x\neffort: high\ndisable-model-invocation: 1")

    assert (skill.description, skill.for_model) == ("Use for: x", False)


def test_an_argument_by_position_is_not_taken_for_all_of_them(disk):
    skill = load(disk, "description: Moves", body="Of $ARGUMENTS, move $ARGUMENTS[0].")

    assert invocation_parts(skill, "a b")[-1].text == "Of a b, move a."


@pytest.mark.parametrize(("name", "count"), [("pdf-2", 0), ("-pdf", 1), ("pdf--x", 1), ("pdf_x", 1)])
def test_a_name_that_the_format_forbids_loads_with_a_warning(disk, name, count):
    assert len(load(disk, "description: Reads", name).warnings) == count
