"""Asking a chat's model for a title."""

from desktop.agent.approval.requests import deny_all
from desktop.agent.messages import PromptConfig, Reply, UserMessage
from desktop.agent.providers.errors import ProviderError
from desktop.agent.session import ChatError
from desktop.application.assistant import Assistant
from desktop.application.turns.isolated_model import SessionModel
from desktop.application.turns.spending import SpendingLimit
from desktop.store.chats import MAX_TITLE_CHARACTERS
from desktop.tools.model_access import ModelRequestError, ModelUnavailableError

MAX_EXCERPT_CHARACTERS = 3000
_TITLE_PROMPT = PromptConfig("Answer with only a title of 2 to 6 words for this conversation, in its language.")


async def generate_title(assistant: Assistant, chat_id: str) -> str:
    """Return a title from the chat's own model, which has already seen the text. Raise ChatError on failure."""
    session = assistant.open_session(chat_id)
    assistant.retain_session(session)
    try:
        texts = [message.text for message in session.history.messages if isinstance(message, UserMessage | Reply)]
        excerpt = "\n\n".join(text[:1000] for text in texts if text)[:MAX_EXCERPT_CHARACTERS]
        last_reply = session.history.find_last(Reply)
        wire = await assistant.models.get_loaded_client(last_reply.model if last_reply else session.model)
        spending_limit = SpendingLimit(assistant.settings, assistant.chats, chat_id, deny_all)
        with assistant.chats.lock_chat(chat_id):  # the request's usage is appended to the chat
            model = SessionModel(wire, session.history, spending_limit)
            reply = await model.request_reply(_TITLE_PROMPT, UserMessage(excerpt or "(empty)"), lambda: None)
    except (ProviderError, ModelRequestError, ModelUnavailableError) as error:
        raise ChatError(f"No title was suggested. {error}") from None
    finally:
        assistant.release_session(session)
    if title := reply.text.strip().partition("\n")[0].strip(' #*"“”.')[:MAX_TITLE_CHARACTERS]:
        return title
    raise ChatError("The model suggested no title. Try again, or choose Rename.")
