import pytest

from desktop.tools.skills.toolbox import MAX_DESCRIPTION_CHARACTERS, SkillToolbox
from tests.support.app_harness import DENY
from tests.support.model_steps import build_call

SKILL_TEXT = (
    "---\nname: minutes\ndescription: Write up a meeting\nallowed-tools: write_file\n---\nList decisions first.\n"
)


def install_skill(harness, text=SKILL_TEXT, directory_name="minutes"):
    return harness.write_file(f".sayso/skills/{directory_name}/SKILL.md", text).parent


async def test_only_name_and_description_are_in_the_prompt_until_a_skill_is_used(harness):
    await harness.run_turn("Hello.", "Hello.")
    assert "skill" not in harness.server.requests[-1].text
    install_skill(harness)
    harness.write_file(".sayso/skills/minutes/forms/short.md", "# Minutes")
    turn_result = await harness.run_tool_calls(
        [build_call("use_skill", name="minutes"), build_call("use_skill", name="minutes", file="forms/short.md")]
    )
    earlier_request_text = harness.server.requests[-2].text
    assert "minutes: Write up a meeting" in earlier_request_text
    assert "List decisions" not in earlier_request_text
    assert not turn_result.approval_requests
    assert "List decisions first." in turn_result.results[0].content
    assert "forms/short.md" in turn_result.results[0].content
    assert turn_result.results[1].content == "# Minutes"


async def test_a_skill_name_may_contain_a_dot(harness):
    install_skill(harness, "---\ndescription: Build pages\n---\nUse the router.", directory_name="next.js")
    assert (await harness.run_tool_calls(build_call("use_skill", name="next.js"))).results[
        0
    ].content == "Use the router."


async def test_a_skill_grants_no_permission_and_no_tool_can_write_one(harness):
    install_skill(harness)
    await harness.run_tool_calls(build_call("use_skill", name="minutes"))
    turn_result = await harness.run_tool_calls(
        [build_call("write_file", path=path, content="x") for path in ("~/.sayso/skills/a/SKILL.md", "a")], DENY
    )
    assert [result.status for result in turn_result.results] == ["refused", "denied"]


@pytest.mark.parametrize("file", ["../../settings.toml", "{settings}", "link.md", ".env"])
async def test_use_skill_refuses_secret_files_and_paths_outside_the_skill(harness, file):
    (install_skill(harness) / "link.md").symlink_to(harness.settings_path)
    harness.write_file(".sayso/skills/minutes/.env", "KEY=dummy")
    turn_result = await harness.run_tool_calls(
        build_call("use_skill", name="minutes", file=file.format(settings=harness.settings_path))
    )
    assert turn_result.results[0].status == "refused"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "raw_description",
    [
        "Für's Team: kurz",
        '"Für\'s Team: kurz"',
        "'Für''s Team: kurz'",
        ">-\n  Für's Team:\n\n  kurz",
        "\n  Für's Team: kurz",
    ],
)
async def test_each_yaml_description_style_is_parsed(harness, raw_description, encoding):
    install_skill(
        harness, f"---\ndescription: {raw_description}\nlicense: MIT\n---\nBody".replace("\n", "\r\n").encode(encoding)
    )
    (skill,) = (await harness.assistant.get_toolbox(SkillToolbox)).scan_skills()
    assert (skill.name, skill.description, skill.body) == ("minutes", "Für's Team: kurz", "Body")


async def test_broken_skills_are_reported_and_the_rest_still_work(harness):
    install_skill(harness)
    install_skill(harness, directory_name="twin")
    install_skill(harness, "No header", "plain")
    install_skill(harness, b"x" * 2_000_000, "huge")
    harness.write_file(".sayso/skills/none/readme.txt", "")
    diagnostics = await (await harness.assistant.get_toolbox(SkillToolbox)).run_diagnostics()
    expected = ["larger than", "no SKILL.md", "description:", "Another skill", "1 skill"]
    assert all(
        expected_text in diagnostic.message for expected_text, diagnostic in zip(expected, diagnostics, strict=True)
    )
    assert (
        "The skills are: minutes."
        in (await harness.run_tool_calls(build_call("use_skill", name="plain"))).results[0].content
    )


async def test_a_new_skill_is_a_slash_command_and_descriptions_share_a_size_limit(harness):
    skills = await harness.assistant.get_toolbox(SkillToolbox)
    for number in range(40):
        skills.create_skill(f"s{number}", 'Say "when": ' + "long " * 300, "Guide")
    await skills.start()
    assert len(skills.get_instructions()) < MAX_DESCRIPTION_CHARACTERS + 1000
    assert '- s0: Say "when": long' in skills.get_instructions()
    assert (await skills.get_shortcuts()[0].build_message({"request": "Now."})).text == "Use the skill “s0”. Now."
    harness.configure_settings(tools_off=["use_skill"])
    assert not skills.get_instructions()
    assert not skills.get_shortcuts()
