"""The result of recognising one page."""

from dataclasses import dataclass

from desktop.tools.documents.base.markup import DOUBTFUL_FIGURES_PREFIX, RECOGNIZED_TEXT_NOTICE


@dataclass(frozen=True)
class RecognizedText:
    """`text` is empty if the page has no legible text."""

    text: str = ""
    doubtful_figures: str = ""  # the words with digits and a low confidence, separated by " | "
    is_reliable: bool = False  # There is enough confident text to represent the page without its image.

    def format_with_notices(self) -> str:
        """List the doubtful figures on their own line, so that searches and scripts get the text unaltered."""
        doubt_notice = f"\n{DOUBTFUL_FIGURES_PREFIX}{self.doubtful_figures}]" if self.doubtful_figures else ""
        return f"{RECOGNIZED_TEXT_NOTICE}\n{self.text}{doubt_notice}"
