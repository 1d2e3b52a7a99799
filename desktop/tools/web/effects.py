"""The kinds of effect that the web tools have. The target is the query or the URL."""

from collections.abc import Sequence

from desktop.agent.approval.policy import EffectKind, Grant, TaintState

SEARCH = EffectKind("search", leaves_machine=True, is_grantable=True, grant_scopes=("chat",))


def _is_url_allowed(url: str, grants: Sequence[Grant], taint_state: TaintState) -> bool:
    """Allow a URL that the user gave, or the exact URL of a search result while searching is granted."""
    is_search_result = url in taint_state.search_result_urls and any(grant.kind == SEARCH.name for grant in grants)
    return is_search_result or taint_state.is_user_provided_url(url)


FETCH = EffectKind("fetch", leaves_machine=True, is_target_allowed=_is_url_allowed)
