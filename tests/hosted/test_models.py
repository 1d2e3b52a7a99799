import secrets

from desktop.agent.messages import Reply
from desktop.agent.model_info import ModelRef
from tests.support.app_harness import APPROVE, DENY


async def run_copy_task(harness, model):
    """Have `model` copy a random word between files, which it can do only by calling tools and reading results."""
    word = secrets.token_hex(4)
    target_path = harness.documents / f"copy-{secrets.token_hex(2)}.txt"
    source_path = harness.documents / "word.txt"
    source_path.write_text(word)
    harness.configure_settings(max_steps=8, tools_off=["run_shell", "web_fetch", "schedule"])
    harness.session.model = model
    display_path = (await harness.assistant.load_tool_services()).paths.show(str(target_path))

    def approve_only_target(request):
        return APPROVE if [item.title for item in request.items] == [f"Create {display_path}"] else DENY

    result = await harness.run_turn(
        f"Read {source_path} now. Write what it holds to {target_path}, with write_file.", answer=approve_only_target
    )
    assert result.reason == "answer", result.notices
    assert word in target_path.read_text()
    assert all(reply.model == model for reply in result.get_added_messages(Reply))
    return result


async def test_a_model_reads_a_file_writes_another_and_reports_its_tokens(harness, import_user_settings, model):
    import_user_settings("providers", "provider", ModelRef.parse(model).provider)
    result = await run_copy_task(harness, model)
    assert all(reply.usage.input_tokens and reply.usage.output_tokens for reply in result.get_added_messages(Reply))


async def test_one_chat_passes_through_every_model_and_back(harness, import_user_settings, request, model):
    for next_model in [model, *(other for other in request.config.getoption("hosted_model") if other != model), model]:
        import_user_settings("providers", "provider", ModelRef.parse(next_model).provider)
        await run_copy_task(harness, next_model)


async def test_a_key_is_accepted_for_listing_models(harness, import_user_settings, model):
    provider_name = ModelRef.parse(model).provider
    import_user_settings("providers", "provider", provider_name)
    assert await harness.assistant.models.list_models(
        provider_name, harness.assistant.settings.current.providers[provider_name]
    )
